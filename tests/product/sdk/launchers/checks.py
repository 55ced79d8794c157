"""What launchers share: the loop that runs the checks which tests ask for, a watch on the network, and helpers."""

import gc
import io
import json
import socket
import sys
import tarfile
import textwrap
import time
import traceback
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import boto3

ROLE = "arn:aws:iam::123456789012:role/SageMakerRole"
LOOPBACK = {"127.0.0.1", "::1", "localhost"}
RESULT_MARK = "RESULT OF THE CHECK: "  # support/sdk/launchers.py looks for it.

# Saves what it was given as the model.
REPORTER = """
import json, os, sys
from pathlib import Path

channels = {
    name[11:].lower(): sorted(path.name for path in Path(folder).iterdir())
    for name, folder in os.environ.items() if name.startswith("SM_CHANNEL_")
}
report = {"argv": sys.argv[1:], "channels": channels, "python": sys.prefix}
Path(os.environ["SM_MODEL_DIR"], "report.json").write_text(json.dumps(report))
Path(os.environ["SM_OUTPUT_DATA_DIR"], "notes.txt").write_text("side output")
print("the script ran")
"""

# Goes on until `release()`, so that a check sees a job that is still running.
GATED = """
import time, boto3

print("waiting for the gate", flush=True)
s3 = boto3.client("s3")
while not s3.list_objects_v2(Bucket="gates", Prefix="{gate}")["KeyCount"]:
    time.sleep(0.1)
print("through the gate")
"""

contacted = []


def _watch_network(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    contacted.append(host)
    if host not in LOOPBACK:
        raise OSError(f"a test may not reach {host}")


sys.addaudithook(_watch_network)
# By default the garbage collector runs after each 700 new objects, and importing an SDK makes millions.
gc.set_threshold(100_000)


def serve(namespace):
    """Run the function of `namespace` that each line of the standard input names, and print how it went."""
    socket.getaddrinfo("127.0.0.1", None)
    assert "127.0.0.1" in contacted, "The watch on the network sees nothing."
    gc.freeze()  # The garbage collector then passes over the SDK, also at the exit.
    for line in sys.stdin:
        failure = None
        try:
            namespace[line.strip()]()
            _assert_only_loopback_was_contacted()
        except Exception:
            failure = traceback.format_exc()
        sys.stdout.write(RESULT_MARK + json.dumps({"traceback": failure}) + "\n")
        sys.stdout.flush()
    _assert_only_loopback_was_contacted()


def _assert_only_loopback_was_contacted():
    """Cover the time since the last call. An SDK may have swallowed the error that the watch raised."""
    outside = set(contacted) - LOOPBACK
    contacted.clear()
    assert not outside, f"The launcher tried to reach {outside}."


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(text))
    return str(path)


def gated_script(gate):
    boto3.client("s3").create_bucket(Bucket="gates")
    return write(f"{gate}/gated.py", GATED.format(gate=gate))


def release(gate):
    boto3.client("s3").put_object(Bucket="gates", Key=gate, Body=b"")


def report_in(uri):
    if uri.startswith("file://"):
        archive = Path(uri[7:]).read_bytes()
    else:
        bucket, key = uri[5:].split("/", 1)
        archive = boto3.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read()
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return json.load(tar.extractfile("report.json"))


class Screen(io.StringIO):
    """Collects what is printed, and acts once when `cue` appears."""

    def __init__(self, cue=None, action=None):
        super().__init__()
        self.cue, self.action = cue, action

    def write(self, text):
        sys.__stdout__.write(text)
        if self.cue and self.cue in text:
            self.cue = None
            self.action()
        return super().write(text)


def screen(cue=None, action=None):
    return redirect_stdout(Screen(cue, action))


@contextmanager
def raises(kind, text=""):
    try:
        yield
    except kind as error:
        if text not in str(error):
            raise AssertionError(f"{text!r} is not in the error") from error
    else:
        raise AssertionError(f"{kind.__name__} was not raised")


@contextmanager
def no_sdk_sleeps():
    """Fail if this thread sleeps for seconds at a time, as the stock wait loops do."""
    real, long_sleeps = time.sleep, []

    def sleep(seconds):
        if seconds > 1.5:
            long_sleeps.append(seconds)
        real(seconds)

    time.sleep = sleep
    try:
        yield
    finally:
        time.sleep = real
    assert not long_sleeps, long_sleeps
