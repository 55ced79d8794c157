"""A warm function's process ends through Python's own shutdown, which finishes what the function left open."""

import gzip

import pytest

import trainshed

# Each leaves something unfinished in a module of the job's, which an inherited one holds on to.
HELD = "import os, signal\nsignal.signal(signal.SIGTERM, lambda *_: None)\n"
UNTIDY = {
    "file": "file = open('/opt/ml/model/out', 'w'); file.write('done')",
    "gzip": "import gzip; file = gzip.open('/opt/ml/model/out', 'wt'); file.write('done')",
    "finaliser": """
class Last:
    def __del__(self, open=open):
        with open("/opt/ml/model/out", "w") as file:
            file.write("done")
last = Last()
""",
    "generator": """
def batches(file):
    try:
        yield
    finally:
        os.write(file, b"done")
begun = batches(os.open("/opt/ml/model/out", os.O_WRONLY | os.O_CREAT))
next(begun)
""",
    "stand-in for stdout": """
import sys
class Gatherer:
    text = ""
    def write(self, text):
        self.text += text
    def flush(self):
        os.write(file, self.text.encode())
        self.text = ""
file = os.open("/opt/ml/model/out", os.O_WRONLY | os.O_CREAT)
sys.stdout = Gatherer()
print("done", end="")
""",
    "C stream": """
import ctypes, gc
libc = ctypes.CDLL(None)
libc.fopen.restype = ctypes.c_void_p
libc.fputs(b"done", ctypes.c_void_p(libc.fopen(b"/opt/ml/model/out", b"w")))
del libc
gc.collect()
""",
}


@pytest.mark.parametrize("kind", UNTIDY)
def test_what_a_warm_function_leaves_open_is_finished(shed, kind, monkeypatch, tmp_path):
    monkeypatch.setenv("TRAINSHED_HOME", str(shed.home))
    monkeypatch.chdir(tmp_path)

    for _ in range(2):  # By the second, the server has the modules that the first imported.
        with trainshed.RemoteExecutor(keep_alive_period_in_seconds=5) as executor:
            future = executor.submit(exec, HELD + UNTIDY[kind], {})
        assert "starts cold" not in shed.log(future.job.name)
        written = shed.artifact(future.job.name)["out"]
        assert (gzip.decompress(written) if kind == "gzip" else written) == b"done"
