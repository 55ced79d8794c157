import signal

import pytest
from click.testing import CliRunner

from trainshed.cli.main import COMMANDS, cli

WAITS = "import signal; print('ready'); signal.pause()"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name):
    result = CliRunner().invoke(cli, [name, "--help"], prog_name="trainshed")
    assert result.exit_code == 0
    assert result.output.startswith(f"Usage: trainshed {name}")


def test_a_new_home_is_empty_and_only_some_commands_start_its_service(own_cli):
    assert own_cli.json("status")["pid"] is None
    assert "No service" in own_cli("shutdown").stdout
    assert "Did you mean 'ls'" in own_cli("list", code=2).stderr
    assert "No jobs yet" in own_cli("ls").stderr
    assert own_cli.json("status")["endpoint"].startswith("http://127.0.0.1:")
    assert "no job" in own_cli("show", "last", code=2).stderr.lower()


def test_status_shows_the_queue_and_shutdown_leaves_jobs_running(own_cli):
    own_cli.write("home/config.toml", "fake_gpus = 1")
    first = own_cli.submit(WAITS, "--instance-type", "ml.g5.xlarge")
    second = own_cli.submit(WAITS, "--instance-type", "ml.g5.xlarge")
    own_cli.wait_for_line(first, "ready")
    running, _, queue = own_cli("status").stdout.partition("Queue")
    assert f"{first}  Training  GPU 0" in running
    assert "GPU" in queue.partition(second)[2].splitlines()[0]
    assert "Waiting" in own_cli("show", "last").stdout

    said = own_cli("shutdown").stdout
    assert f"Still running: {first}" in said
    assert f"Queued until the next service starts: {second}" in said
    assert own_cli.json("status")["pid"] is None
    assert own_cli("ls", "--status", "inprogress", "-q").stdout.split() == [second, first]
    own_cli("shutdown", "--stop-jobs")
    assert [job["TrainingJobStatus"] for job in own_cli.json("ls")] == ["Stopped", "Stopped"]


def test_gc_removes_old_jobs_and_their_models_only_when_asked(own_cli):
    name = own_cli.submit("open('/opt/ml/model/weights', 'w').write('1')")
    own_cli("wait", name)
    assert "Nothing to remove" in own_cli("gc").stdout
    old = ("gc", "--retention-days", "0")
    rehearsed = own_cli(*old, "--dry-run").stdout
    assert f"job {name}" in rehearsed
    assert f"Kept: the model and output of {name}" in rehearsed
    own_cli("get", name)
    assert f"{name}/output/model.tar.gz" in own_cli(*old, "--models").stdout
    assert own_cli.json("ls") == []


def test_serve_runs_in_the_foreground_until_it_is_told_to_end(own_cli):
    with own_cli.start("serve") as serve:
        while (endpoint := own_cli.json("status")["endpoint"]) is None:
            assert serve.poll() is None
        assert "already" in own_cli("serve", code=2).stderr
        serve.send_signal(signal.SIGTERM)
        assert endpoint in "".join(serve.communicate(timeout=60))
    assert serve.returncode == 0
    assert own_cli.json("status")["pid"] is None
