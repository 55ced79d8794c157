import subprocess
import sys

import psutil
import pytest

from support.homes import trainshed
from support.waiting import wait_until
from trainshed.client import startup
from trainshed.model.errors import TrainshedError
from trainshed.service.process.watchdog import Activity, ProcessMonitor, Silence


def test_the_keeper_replaces_a_frozen_service_and_the_job_goes_on(new_shed):
    shed = new_shed()
    name = shed.hold()
    frozen = psutil.Process(shed.status()["pid"])
    frozen.suspend()

    assert f"pid {frozen.pid}" not in trainshed(shed.home, "status").stdout

    assert not frozen.is_running()
    assert "stopped by a signal" in (shed.home / "service.log").read_text()
    shed.release(name)
    assert shed.wait(name)["TrainingJobStatus"] == "Completed"


def test_with_the_keeper_frozen_too_a_command_gives_up_and_names_both(new_shed, monkeypatch):
    shed = new_shed()
    service = psutil.Process(shed.status()["pid"])
    both = [service.parent(), service]
    for process in both:
        process.suspend()
    try:
        monkeypatch.setattr(startup, "ANSWER_PATIENCE_S", 0.2)
        with pytest.raises(TrainshedError) as raised:
            shed.start()
    finally:
        monkeypatch.undo()
        for process in reversed(both):
            process.resume()

    assert f"kill -9 {both[0].pid} {service.pid}" in raised.value.hint
    assert shed.status()["pid"] == service.pid


def looks_until_killed(silence, activity):
    return next((count for count in range(1, 10_000) if silence.is_too_long_after(activity)), None)


def test_a_service_that_works_gets_far_longer_than_one_that_does_nothing():
    looks = [looks_until_killed(Silence(starting=False), activity) for activity in Activity]

    assert looks == [5, 60, 600]


def test_a_slow_start_is_never_cut_short_but_a_frozen_one_is():
    looks = [looks_until_killed(Silence(starting=True), activity) for activity in Activity]

    assert looks == [5, None, None]


def test_each_heartbeat_forgives_the_silence_before_it():
    silence = Silence(starting=False)
    for _ in range(10):
        assert not any(silence.is_too_long_after(Activity.IDLE) for _ in range(59))
        silence.end()


def test_the_observer_tells_waiting_from_working_from_stopped():
    with subprocess.Popen(
        [sys.executable, "-c", "input()\nwhile True: pass"], stdin=subprocess.PIPE
    ) as child:
        try:
            observer = ProcessMonitor(child.pid)
            wait_until(lambda: observer.look() is Activity.IDLE)
            child.stdin.write(b"\n")
            child.stdin.flush()
            wait_until(lambda: observer.look() is Activity.WORKING)
            psutil.Process(child.pid).suspend()
            wait_until(lambda: observer.look() is Activity.STOPPED)
        finally:
            child.kill()
