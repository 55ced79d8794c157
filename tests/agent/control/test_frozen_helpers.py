"""No helper can hold a job or a slot for ever."""

import asyncio
import os
import signal
import subprocess
import sys

import psutil
import pytest

from support.shed import endings
from trainshed.agent.control import connection
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.events import AgentStarted, SpoolEntry
from trainshed.model.jobs.spool import encode_entry

HANGS = "import signal; signal.pause()"
WAKES_SILENTLY = "import time\nwhile True: time.sleep(0.002)"
WORKS_IN_A_THREAD = (
    f"import threading; threading.Thread(target=exec, args=({WAKES_SILENTLY!r}, {{}})).start()"
)


def test_a_stopped_agent_and_a_stopped_nursery_are_resumed(new_shed):
    shed = new_shed("stop_grace_s = 1")
    held = shed.hold()
    service = psutil.Process(shed.status()["pid"])
    [nursery] = [child for child in service.children() if "trainshed.agent.nursery" in child.cmdline()]
    for process in (nursery, *nursery.children()):
        process.send_signal(signal.SIGSTOP)

    shed.stop(held)
    later = shed.submit("pass")

    assert endings(shed.wait(held)) == ["stopped"]
    assert endings(shed.wait(later)) == ["succeeded"]
    log = (shed.home / "service.log").read_text()
    assert "The agent in" in log
    assert "The process that starts agents" in log


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_LOOK_S", 0.02)
    monkeypatch.setattr(connection, "_LOOKS_FOR_A_FROZEN_AGENT", 20)
    monkeypatch.setattr(connection, "_LOOKS_FOR_A_START", 3)
    return connection.make_workspace(tmp_path / "jobs" / "job.1" / "algo-1")


@pytest.fixture
def stand_in(workspace):
    """Starts a process that holds what an agent holds, and runs some code."""
    started = []

    def start(code, *, named_pid=None):
        with workspace.doorbell.open("wb") as doorbell, workspace.spool.open("wb") as spool:
            started.append(subprocess.Popen([sys.executable, "-c", code], stdout=doorbell, stderr=spool))
            spool.write(encode_entry(SpoolEntry(1, 0, AgentStarted(named_pid or started[-1].pid))))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_an_agent_that_never_runs_again_is_killed(workspace, stand_in):
    to_agent = connection.LocalConnection(workspace, os.getpid)
    agent = stand_in(HANGS)

    with pytest.raises(AttemptFailed, match="did not run for"):
        asyncio.run(to_agent.wait())

    assert agent.wait() == -signal.SIGKILL
    to_agent.close()


def test_an_agents_end_is_seen_where_a_closed_fifo_wakes_nobody(workspace, stand_in):
    to_agent = connection.LocalConnection(workspace, os.getpid)
    agent = stand_in(WAKES_SILENTLY)

    async def wait_as_on_macos():
        loop = asyncio.get_running_loop()
        loop.add_reader = lambda *_: None
        loop.call_later(0.05, agent.kill)
        return await to_agent.wait()

    assert asyncio.run(wait_as_on_macos()) is False


@pytest.mark.parametrize("code", [WAKES_SILENTLY, WORKS_IN_A_THREAD], ids=["main thread", "another thread"])
def test_an_agent_that_only_says_nothing_is_left_alone(workspace, stand_in, code):
    to_agent = connection.LocalConnection(workspace, os.getpid)
    agent = stand_in(code)

    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(to_agent.wait(), 1))

    assert agent.poll() is None
    to_agent.close()


def test_a_process_that_has_only_the_agents_pid_is_not_killed(workspace, stand_in):
    to_agent = connection.LocalConnection(workspace, os.getpid)
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as stranger:
        stand_in(HANGS, named_pid=stranger.pid)

        to_agent.kill()

        stranger.communicate(b"\n")
    assert stranger.returncode == 0
    to_agent.close()


def test_an_agent_that_never_comes_is_asked_for_again_and_then_given_up(workspace):
    held = []

    def start_agent():
        held.append(os.open(workspace.doorbell, os.O_WRONLY))
        return os.getpid()

    to_agent = connection.LocalConnection(workspace, start_agent)

    with pytest.raises(AttemptFailed, match="no agent could be started"):
        asyncio.run(to_agent.wait())

    assert len(held) > 1
    for descriptor in held:
        os.close(descriptor)
    to_agent.close()
