"""The sandbox, and the plain process that stands in for it."""

import json
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

import psutil
import pytest

from support.machines.machine import Machine, member_of
from support.shed import BUCKET, channel, entrypoint, unique
from support.waiting import wait_until

SIDE_PROCESS = """
import subprocess
subprocess.Popen("setsid nohup sleep 600 &", shell=True).wait()
import gate; gate.wait()
"""


@pytest.fixture
def plain(new_shed):
    return new_shed('isolation = "process"\nstop_grace_s = 20')


@pytest.fixture(params=["shed", "plain"])
def either(request):
    return request.getfixturevalue(request.param)


def test_the_host_is_read_only_and_its_secrets_are_masked(shed):
    mine = Path(__file__).resolve()
    name = shed.run(f"""
        import json, os, subprocess

        def can_write(path):
            try:
                open(path, "a").close()
                return True
            except OSError:
                return False

        os.mkdir("/data")
        print(json.dumps({{
            "writable": [p for p in ["{mine}", "/etc/new", "/usr/new", "/tmp/new", "/data/new"] if can_write(p)],
            "sees_key": os.path.exists("{shed.home}/credentials.json"),
            "remounts": subprocess.run(["mount", "-o", "remount,rw,bind", "/usr"], capture_output=True).returncode == 0,
            "processes": sum(name.isdigit() for name in os.listdir("/proc")),
        }}))
    """)

    seen = json.loads(shed.printed(name)[0])
    assert seen == {
        "writable": ["/tmp/new", "/data/new"],
        "sees_key": False,
        "remounts": False,
        "processes": 2,
    }
    assert not os.path.exists("/data/new")


def test_a_job_may_change_its_environment_and_the_users_stays(shed):
    module = Path(sys.prefix, "lib", f"python3.{sys.version_info.minor}", "site-packages", "left_by_a_job.py")

    shed.run(f"open('{module}', 'w').close(); import left_by_a_job", options={"interpreter": sys.executable})

    assert not module.exists()


def test_a_job_may_install_into_an_environment_of_another_group(shed, tmp_path):
    groups = {*os.getgroups(), *[4242] * (os.geteuid() == 0)} - {os.getegid()}
    if not groups:
        pytest.skip("This user has only one group.")
    venv.create(tmp_path, symlinks=True, with_pip=True)  # Or a lent pip would hide its folders.
    for path in (tmp_path, *tmp_path.rglob("*")):
        os.lchown(path, -1, min(groups))
    script = "import sysconfig; open(sysconfig.get_path('purelib') + '/added.py', 'w').close(); import added"

    shed.run(script, options={"interpreter": str(tmp_path / "bin/python")})

    assert not list(tmp_path.rglob("added.py"))


def test_network_isolation_cuts_the_network_and_gives_no_key(shed):
    port = shed.endpoint.rpartition(":")[2]
    script = f"""
        import os, socket
        print("AWS_SECRET_ACCESS_KEY" in os.environ, socket.socket().connect_ex(("127.0.0.1", {port})) == 0)
    """

    assert shed.printed(shed.run(script)) == ["True True"]
    assert shed.printed(shed.run(script, EnableNetworkIsolation=True)) == ["False False"]


def test_side_processes_die_with_the_job(either):
    name = either.hold(SIDE_PROCESS)
    assert len(either.processes(name)) == 2

    either.release(name)

    assert either.wait(name)["TrainingJobStatus"] == "Completed"
    assert either.processes(name) == []


def test_a_job_dies_with_its_agent(either):
    name = either.hold(SIDE_PROCESS)

    os.kill(either.show(name)["Trainshed"]["attempts"][0]["hosts"]["algo-1"]["agent_pid"], signal.SIGKILL)

    assert either.wait(name)["FailureReason"].startswith("InternalServerError: The host was lost")
    assert either.processes(name) == []


def test_a_plain_process_trains_with_relocated_paths_and_is_told(plain):
    key = f"{unique()}/a"
    script = """
        import os, shutil
        data = os.environ["SM_CHANNEL_TRAIN"] + "/a"
        shutil.copy(data, os.environ["SM_MODEL_DIR"])
        open(data, "w").write("changed")
    """

    name = plain.run(script, InputDataConfig=[channel("train", plain.put(key, "data"))])

    assert plain.artifact(name) == {"a": b"data"}
    assert plain.get(key) == b"data"
    assert "nothing is masked" in plain.log(name)


def test_a_plain_process_runs_a_processing_script_that_goes_by_its_variables(plain, tmp_path):
    (tmp_path / "copy.sh").write_text('cp "$PROCESSING_INPUT_A"/copy.sh "$PROCESSING_OUTPUT_B"')

    done = plain.cli("process", "copy.sh", "--input", "a=copy.sh", "--output", "b=out", cwd=tmp_path)

    assert (tmp_path / "out/copy.sh").exists(), done.stdout + done.stderr


def test_a_plain_process_gets_sigterm_and_keeps_its_checkpoints(plain):
    script = """
        import gate, os, signal, sys

        def save(*_):
            open(os.environ["SM_MODEL_DIR"] + "/../checkpoints/last", "w").write("saved")
            sys.exit(0)

        signal.signal(signal.SIGTERM, save)
        gate.wait()
    """
    name = plain.hold(script, CheckpointConfig={"S3Uri": f"s3://{BUCKET}/checkpoints"})

    plain.stop(name)

    wait_until(lambda: plain.keys("checkpoints/") == ["last"])


def test_what_needs_a_sandbox_is_refused_without_one(plain):
    drivers = entrypoint("/bin/bash", "-c", "/opt/ml/input/data/sm_drivers/sm_train.sh")

    assert "needs a real /opt/ml" in plain.failure(AlgorithmSpecification=drivers)
    assert "Network isolation needs a sandbox" in plain.failure("pass", EnableNetworkIsolation=True)


def test_agents_that_take_one_short_job_after_another_keep_nothing_of_them(new_shed):
    shed = new_shed("slots = 1")
    script = "import os; print(os.path.exists('/var/tmp/left'), os.environ['N']); open('/var/tmp/left', 'w')"
    names = [shed.submit(script, Environment={"N": str(number)}) for number in range(30)]
    agents = [shed.wait(name)["Trainshed"]["attempts"][0]["hosts"]["algo-1"]["agent_pid"] for name in names]

    assert [shed.printed(name) for name in names] == [[f"False {number}"] for number in range(30)]
    assert len(set(agents)) < len(agents)
    wait_until(lambda: not any(map(psutil.pid_exists, agents)))


def test_a_link_that_cannot_be_removed_is_not_followed_instead(tmp_path):
    for folder in ("data", "locked"):
        (tmp_path / folder).mkdir()
    (tmp_path / "data" / "rows").touch()
    (link := tmp_path / "locked" / "link").symlink_to("../data")
    link.parent.chmod(0o555)
    remove = f"import pathlib, trainshed.system.files as files; files.remove_tree(pathlib.Path('{link}'))"

    # In a namespace with no users, even root obeys the folder's mode.
    subprocess.run(["unshare", "--user", sys.executable, "-c", remove], check=True)

    link.parent.chmod(0o755)
    assert (link / "rows").exists()


def test_a_machine_whose_proc_is_covered_still_has_a_sandbox(tmp_path):
    machine = Machine(tmp_path, "mount -t tmpfs none /proc/driver")  # As NVIDIA's hook does in a container.
    shed = machine.start("fake_gpus = 0\nwarm_starts = true")
    try:
        name = shed.hold(
            f"import os; print(os.getcwd(), os.path.exists('{shed.home}/state.db')){SIDE_PROCESS}"
        )
        assert "starts cold" not in shed.log(name)
        shed.release(name)

        assert shed.wait(name)["TrainingJobStatus"] == "Completed"
        assert shed.printed(name)[0] == "/opt/ml/code False"
        wait_until(lambda: not any(each.name() == "sleep" for each in shed.processes(name)))
        namespaces = machine.doctor()["namespaces"]
        assert namespaces["status"] == "limited"
        assert "/proc/driver" in namespaces["detail"]
    finally:
        shed.close()


def test_without_a_sandbox_only_the_owners_jobs_run_and_a_cure_needs_no_restart(tmp_path):
    limit = "/proc/sys/user/max_user_namespaces"
    shed = Machine(tmp_path, f"echo 0 > {limit}").start("fake_gpus = 0")
    try:
        member = member_of(shed)
        assert "any key but the owner's needs a sandbox" in member.failure("pass")

        # A plain process can lift the limit of the stand-in machine.
        assert "plain process" in shed.log(shed.run(f"open('{limit}', 'w').write('100')"))

        assert "plain process" not in shed.log(member.run("pass"))
    finally:
        shed.close()


@pytest.mark.parametrize(("fixture", "warm"), [("shed", False), ("shed", True), ("plain", False)])
def test_the_kernel_would_take_a_job_before_its_agent_or_the_service(request, fixture, warm):
    def score(pid):
        return int(Path(f"/proc/{pid}/oom_score").read_text())

    shed = request.getfixturevalue(fixture)
    name = shed.hold(
        "import gate; print(open('/proc/self/oom_score_adj').read()); gate.wait()", options={"warm": warm}
    )
    agent = psutil.Process(shed.show(name)["Trainshed"]["attempts"][0]["hosts"]["algo-1"]["agent_pid"])

    assert shed.printed(name)[0] == "1000"
    if not warm:  # A warm job is no child of its agent.
        job = agent.children(recursive=True)[-1]
        assert score(job.pid) > max(score(agent.pid), score(shed.status()["pid"]))
    shed.release(name)


def test_a_frozen_first_process_does_not_keep_a_stopped_job(new_shed):
    shed = new_shed("stop_grace_s = 0.1")
    name = shed.hold()
    (job,) = shed.processes(name)

    job.parent().suspend()
    shed.stop(name)

    assert shed.wait(name)["TrainingJobStatus"] == "Stopped"
