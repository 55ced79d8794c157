"""Warm starts behave as cold ones do, and pools follow AWS."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from botocore.exceptions import ClientError

import trainshed
from support import processing
from support.components import python_like_ours, python_of
from support.shed import Shed, resources
from support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("warm-starts")

KEEPS_OURS = 'warm_packages = ["heavy", "light"]\n'
WARM = {"warm": True}
WAS_LOADED = "import sys; print('heavy' in sys.modules); import heavy\n"
SAME_BOTH_WAYS = {
    "identity": """
        import os, sys, __main__
        print(__name__, __file__, __spec__, __main__.__file__, sys.argv, sys.path, os.getcwd(), sys.executable)
        print(sorted(name for name in globals() if name.startswith("__")), sorted(os.listdir("/proc/self/fd")))
        print(sorted(set(os.environ)), os.umask(0), sys.flags, sys.stdout.encoding, sys.getrecursionlimit())
    """,
    "exception": "def inner():\n    raise ValueError('no') from KeyError(1)\ninner()",
    "syntax error": "def broken(:",
    "exit code": "import sys; sys.exit(7)",
    "exit message": "import sys; sys.exit('goodbye')",
    "exit handlers and threads": """
        import atexit, threading, time
        atexit.register(print, "handler")
        threading.Thread(target=lambda: (time.sleep(0.1), print("thread"))).start()
        unclosed = open("/opt/ml/model/unflushed", "w")
        unclosed.write("kept")
    """,
    "signals": """
        import os, signal
        print([signal.getsignal(number) for number in range(1, 32)])
        os.kill(os.getpid(), signal.SIGTERM)
    """,
    "multiprocessing": """
        import multiprocessing

        class Square(int):
            pass

        def square(n):
            return Square(n * n)

        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map_async(square, [2, 3]).get(60))
    """,
}


class Environment:
    def __init__(self, folder):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        self.site = next(folder.glob("lib/*/site-packages"))
        self.cold = {"interpreter": str(folder / "bin" / "python")}
        self.warm = self.cold | WARM
        self.write("import os\nMODE = os.environ.get('HEAVY_MODE')\nJOB = 0")

    def write(self, source):
        (self.site / "heavy.py").write_text(source)


@pytest.fixture(scope="module")
def shed(tmp_path_factory):
    own = Shed(tmp_path_factory.mktemp("home"), KEEPS_OURS + "fake_gpus = 0")
    yield own
    own.close()


@pytest.fixture
def env(tmp_path):
    return Environment(tmp_path / "venv")


@pytest.fixture(scope="module")
def shared_env(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("warm") / "venv")


def lines(shed, script, options, **fields):
    return shed.printed(shed.run(script, options=options, **fields))


def servers(shed):
    found = []
    for process in psutil.process_iter(["cmdline", "ppid"]):
        words = " ".join(process.info["cmdline"] or [])
        if "fork_server" in words and str(shed.home) in words:
            found.append(process)
    return [each for each in found if each.info["ppid"] not in [other.pid for other in found]]


@pytest.mark.parametrize("case", SAME_BOTH_WAYS)
def test_a_warm_job_does_what_a_cold_one_does(shed, shared_env, case):
    def outcome(options):
        name = shed.submit(SAME_BOTH_WAYS[case], options=options, HyperParameters={"x": "a b"})
        ending = shed.wait(name)["Trainshed"]["attempts"][0]["ending"]
        assert "starts cold" not in shed.log(name)
        return ending, shed.printed(name), shed.keys(f"{name}/") and shed.artifact(name)

    assert outcome(shared_env.cold) == outcome(shared_env.warm) == outcome(shared_env.warm)


def test_packages_stay_loaded_and_the_users_code_and_state_do_not(shed, env):
    script = WAS_LOADED + "import helper; heavy.JOB += 1; print(helper.WORD, heavy.JOB)"

    seen = [lines(shed, script, env.warm, files={"helper.py": f"WORD = {word!r}"}) for word in "abc"]

    assert seen == [["False", "a 1"], ["True", "b 1"], ["True", "c 1"]]


def test_a_changed_package_or_import_time_variable_starts_a_new_server(shed, env):
    script = WAS_LOADED + "print(heavy.MODE)"
    lines(shed, script, env.warm)

    assert lines(shed, script, env.warm, Environment={"HEAVY_MODE": "b"}) == ["False", "b"]
    assert lines(shed, script, env.warm) == ["True", "None"]
    env.write("import os\nMODE = os.environ['SM_HP_MODE']")
    for mode, was_loaded in (("x", "False"), ("x", "True"), ("y", "False")):
        assert lines(shed, script, env.warm, HyperParameters={"mode": mode}) == [was_loaded, mode]


def test_code_that_sets_an_import_time_variable_starts_cold(shed, env):
    lines(shed, WAS_LOADED, env.warm)

    name = shed.run(
        "import os; os.environ['HEAVY_MODE'] = 'late'\n" + WAS_LOADED + "print(heavy.MODE)", options=env.warm
    )

    assert shed.printed(name) == ["False", "late"]
    assert "starts cold. The code sets HEAVY_MODE" in shed.log(name)
    assert lines(shed, "import os; os.environ['OTHER'] = '1'\n" + WAS_LOADED, env.warm) == ["True"]


@pytest.mark.parametrize(
    "line",
    [
        "import subprocess; upgrade = lambda: subprocess.run(['pip', 'install', '-U', 'heavy'])",
        "import os; os.environ.pop('HEAVY_MODE', None)",
        "import os\nvariables = os.environ",
        "import sys; sys.path.insert(0, 'lib')",
    ],
    ids=["installs", "unsets", "aliases", "vendors"],
)
def test_code_that_may_change_what_an_import_does_starts_cold(shed, env, line):
    files = {"lib/heavy.py": ""}
    lines(shed, WAS_LOADED, env.warm, files=files)

    assert lines(shed, f"{line}\n{WAS_LOADED}", env.warm, files=files) == ["False"]
    assert lines(shed, WAS_LOADED, env.warm, files=files) == ["True"]


def test_the_users_module_wins_over_a_loaded_one(shed, env):
    assert lines(shed, "import json; print(json.WORD)", env.warm, files={"json.py": "WORD = 'mine'"}) == [
        "mine"
    ]


@pytest.mark.parametrize(
    "source",
    [
        "import threading, time; threading.Thread(target=time.sleep, args=[99], daemon=True).start()",
        "import socket; kept = socket.socket()",
        "import select; kept = select.epoll()",
    ],
    ids=["thread", "socket", "event loop"],
)
def test_a_package_that_a_fork_cannot_share_is_left_out(shed, env, source):
    env.write(source)
    (env.site / "light.py").touch()
    script = "import sys; print('light' in sys.modules); import light\n" + WAS_LOADED

    assert [lines(shed, script, env.warm) for _ in range(2)] == [["False", "False"], ["True", "False"]]


def test_a_package_that_starts_a_thread_in_each_fork_makes_jobs_start_cold(shed, env):
    env.write(
        "import os, threading, time\n"
        "os.register_at_fork(after_in_child=lambda: threading.Thread(target=time.sleep, args=[9], daemon=True).start())"
    )

    assert [lines(shed, WAS_LOADED, env.warm) for _ in range(2)] == [["False"], ["False"]]


def test_each_job_has_its_own_random_numbers(shed):
    options = {"interpreter": python_of("sdk-v2"), **WARM}
    script = """
        import sys; print("torch" in sys.modules)
        import random, numpy.random, threadpoolctl, torch
        assert threadpoolctl.threadpool_info()
        print(random.random(), numpy.random.rand(), torch.rand(1).item())
    """

    _, first, second = (lines(shed, script, options) for _ in range(3))

    assert first[0] == second[0] == "True"
    assert all(one != other for one, other in zip(first[1].split(), second[1].split(), strict=True))


def test_a_package_that_is_not_vetted_is_imported_by_each_job(shed, env):
    (env.site / "unknown.py").write_text("import time; SEED = time.time_ns()")

    first, second = (lines(shed, WAS_LOADED + "import unknown; print(unknown.SEED)", env.warm) for _ in "ab")

    assert second[0] == "True"
    assert first[1] != second[1]


def test_generators_that_a_package_seeded_by_chance_are_seeded_again_and_no_others(shed, env):
    numpys_site = next(Path(python_like_ours("sdk-v2")).parents[1].glob("lib/*/site-packages"))
    for folder in numpys_site.glob("numpy*"):
        (env.site / folder.name).symlink_to(folder)
    env.write(
        "from random import Random; from numpy.random import default_rng\n"
        "ALL = [Random(), default_rng(), Random(1), default_rng(1)]"
    )
    script = WAS_LOADED + "for generator in heavy.ALL: print(generator.random())"

    cold, first, second = (lines(shed, script, env.warm) for _ in range(3))

    assert first[0] == second[0] == "True"
    assert len({*first[1:3], *second[1:3]}) == 4
    assert cold[3:] == first[3:] == second[3:]


def test_a_package_that_sets_what_a_loaded_one_reads_makes_jobs_start_cold(shed, env):
    (env.site / "setter.py").write_text("import os; os.environ.update(HEAVY_MODE='set')")
    script = "import setter\n" + WAS_LOADED + "print(heavy.MODE)"

    assert [lines(shed, script, env.warm) for _ in range(2)] == [["False", "set"]] * 2


def test_a_variable_that_is_set_too_late_after_all_fails_the_job_and_the_next_starts_cold(shed, env):
    lines(shed, WAS_LOADED, env.warm)
    script = "import os; vars(os)['environ']['HEAVY_MODE'] = 'late'\n" + WAS_LOADED + "print(heavy.MODE)"

    assert "HEAVY_MODE is set too late" in shed.failure(script, options=env.warm)
    assert lines(shed, script, env.warm) == ["False", "late"]


def test_a_function_that_cannot_be_read_first_imports_for_itself(shed, monkeypatch, tmp_path):
    monkeypatch.setenv("TRAINSHED_HOME", str(shed.home))
    monkeypatch.chdir(tmp_path)

    @trainshed.remote(keep_alive_period_in_seconds=5)
    def was_loaded(data):
        loaded = "botocore" in sys.modules
        __import__("botocore")
        return loaded

    assert [was_loaded(os.urandom(size)) for size in (1, 1, 100_000, 100_000)] == [False, True, False, False]


def test_a_job_starts_cold_when_its_server_is_frozen_and_the_next_gets_another(shed, env):
    before = servers(shed)
    lines(shed, WAS_LOADED, env.warm)
    assert lines(shed, WAS_LOADED, env.warm) == ["True"]
    (server,) = (each for each in servers(shed) if each not in before)
    wait_until(lambda: not list(shed.home.glob("warm/*/loading")))

    server.suspend()
    try:
        name = shed.run(WAS_LOADED, options=env.warm)
        later = [lines(shed, WAS_LOADED, env.warm) for _ in range(2)]
    finally:
        server.resume()

    assert "starts cold. The fork server does not answer" in shed.log(name)
    assert later == [["False"], ["True"]]
    wait_until(lambda: server not in servers(shed))


def test_each_job_has_its_own_gpus_and_outlives_the_server(new_shed, env):
    shed = new_shed("fake_gpus = 2\nwarm_starts = true")
    script = "import gate, os; print(os.environ['CUDA_VISIBLE_DEVICES']); gate.wait()"
    names = [
        shed.hold(script, options=env.cold, ResourceConfig=resources(InstanceType="ml.g5.xlarge"))
        for _ in "ab"
    ]

    assert servers(shed)
    for server in servers(shed):
        os.kill(server.pid, signal.SIGKILL)
    for name in names:
        shed.release(name)

    assert [(shed.wait(name)["TrainingJobStatus"], shed.printed(name)[0]) for name in names] == [
        ("Completed", "0"),
        ("Completed", "1"),
    ]
    shed.run(WAS_LOADED, options=env.cold)


def test_a_pool_is_reused_with_its_cache_and_ends_on_request(new_shed, env):
    shed = new_shed(KEEPS_OURS + "slots = 1")
    script = (
        WAS_LOADED
        + """
import os
folder = os.environ["SAGEMAKER_MANAGED_WARMPOOL_CACHE_DIRECTORY"]
print(len(os.listdir(folder)))
open(f"{folder}/{os.environ['TRAINING_JOB_NAME']}", "w").close()
"""
    )

    def run(**fields):
        return shed.run(
            script, options=env.cold, ResourceConfig=resources(KeepAlivePeriodInSeconds=600, **fields)
        )

    def keep_alive(name, seconds):
        update = {"KeepAlivePeriodInSeconds": seconds}
        shed.client("sagemaker").update_training_job(TrainingJobName=name, ResourceConfig=update)

    first, second, other = run(), run(), run(VolumeSizeInGB=31)

    assert [shed.printed(name) for name in (first, second, other)] == [
        ["False", "0"],
        ["True", "1"],
        ["True", "0"],
    ]
    reused = shed.show(first)["WarmPoolStatus"]
    assert (reused["Status"], reused["ReusedByJob"]) == ("Reused", second)
    assert shed.show(second)["WarmPoolStatus"]["Status"] == "Available"
    assert shed.status()["slots"]["used"] == 0
    with pytest.raises(ClientError, match="no warm pool"):
        keep_alive(first, 10)

    keep_alive(second, 0)
    keep_alive(other, 1)

    wait_until(
        lambda: {shed.show(name)["WarmPoolStatus"]["Status"] for name in (second, other)} == {"Terminated"}
    )
    wait_until(lambda: not servers(shed) and not list((shed.home / "pools").iterdir()))


def test_shutdown_ends_the_servers(new_shed, env):
    shed = new_shed()
    shed.run("pass", options=env.warm)
    assert servers(shed)

    shed.close()

    wait_until(lambda: not servers(shed))


def test_a_processors_python_script_starts_warm(shed, env):
    code = processing.s3_input("code", shed.put("warm/prepare.py", WAS_LOADED), "input/code")
    command = ["python3", f"{processing.ROOT}/input/code/prepare.py"]
    seen = []
    for name in ("prepare-1", "prepare-2"):
        request = processing.request(name, inputs=[code])
        request["AppSpecification"]["ContainerEntrypoint"] = command
        shed.connection.sagemaker("CreateProcessingJob", request, env.warm)
        assert processing.wait(shed, name)["ProcessingJobStatus"] == "Completed"
        assert shed.show(name)["Trainshed"]["notices"] == []
        seen += shed.printed(name)

    assert seen == ["False", "True"]
