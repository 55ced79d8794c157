"""`doctor` on this machine, and on faults made for it. Its PATH holds only the test's own programs."""

import json
import os
import subprocess
import sys

import pytest

from support.components import program
from trainshed.agent.isolation import probe
from trainshed.cli.doctor.machine_checks import _namespace_cure


@pytest.fixture
def doctor(own_cli):
    own_cli.env["PATH"] = str(own_cli.folder / "bin")
    own_cli.write("home/config.toml", "fake_gpus = 0")

    def run(code=0):
        return {result["name"]: result for result in own_cli.json("doctor", code=code)}

    return run


@pytest.fixture
def on_ubuntu(monkeypatch):
    """Makes the machine look like Ubuntu 24.04, and returns the list of the files that mark it as a container."""
    marks = []
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setattr(probe, "_sysctl", {probe.APPARMOR_SWITCH: "1"}.get)
    monkeypatch.setattr(probe, "_is_container", lambda: bool(marks))
    return marks


def install(cli, name, script):
    (cli.folder / cli.write(f"bin/{name}", f"#!/bin/sh\n{script}")).chmod(0o755)


def confined(cli, setup):
    """Run it in namespaces of its own, after shell commands that spoil them. No service starts there."""
    cli.write("home/config.toml", "no_service = true")
    unshare = [program("unshare"), "--user", "--map-root-user", "--mount", "sh", "-ec"]
    argv = [*unshare, f'{setup}; PATH=/nowhere exec "$0" -m trainshed doctor --json', sys.executable]
    done = subprocess.run(argv, env={**cli.env, "PATH": os.environ["PATH"]}, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    return {result["name"]: result for result in json.loads(done.stdout)}


def test_what_only_some_jobs_need_is_a_limit_with_a_cure(doctor):
    results = doctor()
    assert [results[name]["status"] for name in ("config", "namespaces", "overlay", "service")] == ["ok"] * 4
    for name, cure in {
        "gpu": "Remove that setting",
        "containers": "Install podman",
        "mpi": "openmpi",
    }.items():
        assert results[name]["status"] == "limited"
        assert cure in results[name]["cure"]


def test_programs_are_tried_and_not_only_found(doctor, own_cli):
    install(own_cli, "docker", "echo 'permission denied while connecting to the socket' >&2; exit 1")
    install(own_cli, "mpirun", "echo 'no orted' >&2; exit 1")
    results = doctor()
    assert "usermod -aG docker" in results["containers"]["cure"]
    assert "cannot start two ranks: no orted" in results["mpi"]["detail"]

    install(own_cli, "podman", """echo '{"host": {}}'""")
    install(own_cli, "mpirun", f'exec {program("mpirun")} "$@"')
    own_cli.write("home/config.toml", "fake_gpus = 2")
    results = doctor()
    assert [results[name]["status"] for name in ("gpu", "containers", "mpi")] == ["ok"] * 3


def test_it_works_when_the_service_cannot_start(doctor, own_cli):
    own_cli.write("home/config.toml", "slot = 2")
    results = doctor(code=1)
    assert results["config"]["cure"] == "Did you mean `slots`?"
    assert (results["service"]["status"], results["overlay"]["status"]) == ("fault", "ok")
    assert "Fix: Did you mean `slots`?" in own_cli("doctor", code=1).stdout


def test_a_mapped_interpreter_must_start(doctor, own_cli):
    own_cli.write("home/config.toml", '[[images]]\npattern = "*"\ninterpreter = "/nowhere/python"')
    assert "/nowhere/python" in doctor(code=1)["config"]["detail"]


def test_a_home_that_cannot_be_written_leaves_the_other_trials_working(doctor, own_cli):
    home = own_cli.env["TRAINSHED_HOME"]
    own_cli.env["TRAINSHED_HOME"] = f"{home}/config.toml/home"
    results = doctor(code=1)
    own_cli.env["TRAINSHED_HOME"] = home
    assert "Set TRAINSHED_HOME" in results["disk"]["cure"]
    assert results["namespaces"]["status"] == "ok"


def test_a_full_disk_is_a_fault(own_cli):
    home = '"$TRAINSHED_HOME"'
    results = confined(own_cli, f"mount -t tmpfs -o size=1m none {home}; echo a > {home}/config.toml")
    assert results["disk"]["status"] == "fault"
    assert "trainshed gc" in results["disk"]["cure"]


NO_NAMESPACES = "echo 0 > /proc/sys/user/max_user_namespaces; mount -t tmpfs none /proc/sys/kernel"


def test_a_limit_on_namespaces_names_its_sysctl(own_cli):
    results = confined(own_cli, NO_NAMESPACES)
    assert results["namespaces"]["status"] == "fault"
    assert "sysctl user.max_user_namespaces=" in results["namespaces"]["cure"]


def test_ubuntus_restriction_gets_a_profile_for_this_interpreter(on_ubuntu):
    cure = _namespace_cure("[Errno 1] Operation not permitted: '/proc/self/uid_map'")
    assert f'profile trainshed "{os.path.realpath(sys.executable)}" flags=(unconfined)' in cure
    assert "apparmor_parser -r" in cure
    assert "/etc/sysctl.d" in cure


def test_apparmor_is_not_blamed_for_an_overlay_or_for_a_containers_filter(on_ubuntu, monkeypatch):
    assert "local disk" in _namespace_cure("[Errno 22] Invalid argument: 'mount overlay /opt/ml'")

    on_ubuntu.append("/.dockerenv")
    assert "apparmor=unconfined" in _namespace_cure("[Errno 1] Operation not permitted: 'unshare'")

    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "a-pod")
    assert "securityContext" in _namespace_cure("[Errno 1] Operation not permitted: 'unshare'")
