"""After an upgrade, the next command replaces the service."""

import json
import shutil
import signal

import pytest

from support.homes import COUNTS_ITS_RUNS, Install, trainshed
from support.shed import Shed, endings


def service_of(command, home):
    return json.loads(command(home, "status", "--json").stdout)


def test_a_later_version_takes_over_with_the_jobs_and_an_earlier_one_leaves_it_alone(new_shed, tmp_path):
    shed, later = new_shed(), Install(tmp_path / "site", "99.0")
    name = shed.hold(COUNTS_ITS_RUNS)
    before = shed.status()

    after = service_of(later, shed.home)

    assert (after["version"], after["endpoint"]) == ("99.0", before["endpoint"])
    assert after["pid"] != before["pid"]
    assert [service_of(command, shed.home)["pid"] for command in (trainshed, later)] == [after["pid"]] * 2
    shed.release(name)
    assert endings(shed.wait(name)) == ["succeeded"]
    assert (shed.home / "cache" / "jobs" / "runs").read_text() == "."

    shutil.rmtree(later.site)

    assert service_of(trainshed, shed.home)["version"] == before["version"]
    trainshed(shed.home, "gc")


def test_changed_code_of_the_same_version_takes_over_unless_it_is_broken(home, tmp_path):
    install = Install(tmp_path / "site", "1.0")
    install(home, "ls")
    first = service_of(install, home)["pid"]

    install.append("service/core.py", "# Changed.\n")
    second = service_of(install, home)["pid"]
    assert second != first

    install.append("service/core.py", "import no_such_module\n")
    done = install(home, "status", "--json")
    assert json.loads(done.stdout)["pid"] == second
    assert "no_such_module" in done.stderr


@pytest.mark.full
def test_of_two_installs_of_one_version_only_a_later_and_different_one_takes_over(home, tmp_path):
    first, second = Install(tmp_path / "first", "1.0"), Install(tmp_path / "second", "1.0")
    first(home, "ls")
    pid = service_of(first, home)["pid"]

    (second.package / "__init__.py").touch()
    assert service_of(second, home)["pid"] == pid

    second.append("__init__.py", "# Changed.\n")
    pids = [service_of(install, home)["pid"] for install in (second, first, second)]
    assert pids == [pids[0]] * 3
    assert pids[0] != pid


@pytest.mark.full
def test_a_service_in_the_foreground_is_renewed_in_place_and_only_by_its_own_install(home, tmp_path):
    install, later = Install(tmp_path / "site", "1.0"), Install(tmp_path / "later", "2.0")
    with install.serve(home) as serve:
        try:
            assert "Serving" in serve.stderr.readline()
            first = service_of(install, home)["pid"]
            assert service_of(later, home)["pid"] == first

            install.append("service/core.py", "# Changed.\n")

            assert service_of(install, home)["pid"] != first
            assert serve.poll() is None
        finally:
            serve.send_signal(signal.SIGTERM)


@pytest.mark.full
def test_a_client_that_calls_by_url_replaces_nothing(home, tmp_path):
    shed, later = Shed(home), Install(tmp_path / "site", "99.0")
    pid = shed.status()["pid"]
    key = f"{shed.connection.access_key_id}:{shed.connection.secret}"
    later.env |= {"TRAINSHED_URL": shed.endpoint, "TRAINSHED_KEY": key}

    assert service_of(later, home)["pid"] == pid
