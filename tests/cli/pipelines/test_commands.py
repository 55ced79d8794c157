"""`trainshed pipelines`, and `why` and `rerun` on an execution."""

import os
import pty
import subprocess
from contextlib import suppress

from support.components import python_of
from support.pipeline_scripts import CACHED, HELD, create_pipeline, execute, fail_step, gate_step, script_step
from support.pipelines import Pipeline, callback, condition, fail, shell, step
from support.shed import BUCKET, TRAINSHED, unique
from support.waiting import wait_until
from trainshed.client.submit.executions import find_execution, start_execution, wait_for_end

BROKEN = "{}['label']\n"


def statuses(execution):
    return {step["name"]: step["status"] for step in execution["steps"]}


def test_a_pipeline_is_started_with_parameters_followed_and_listed(cli, shed):
    gate = gate_step(["prepare"], [script_step(shed, "train")], [fail_step("The rate is too high.\x1b[2J")])
    name = create_pipeline(shed, script_step(shed, "prepare"), gate)

    printed = cli("pipelines", name, "--start", "-p", "Rate=2", code=1).stdout

    assert "prepare: Succeeded after" in printed
    assert "train: Skipped\n" in printed
    assert "The step refuse failed. The rate is too high.\n" in printed
    (listed,) = cli.json("pipelines", name)["executions"]
    assert listed["parameters"] == {"Rate": 2}
    assert f"{listed['id']}  Failed" in cli("pipelines").stdout
    assert cli.json("why", name)["summary"].startswith("The rate is too high.")
    assert "--from STEP" in cli("rerun", listed["id"], code=2).stderr
    assert "Rate" in cli("pipelines", name, "--start", "-p", "Rat=2", code=2).stderr


def test_a_start_from_the_shell_keeps_the_launchers_python_and_so_its_cache(cli, shed):
    name = create_pipeline(shed, script_step(shed, "prepare", **CACHED))
    launchers = {"interpreter": python_of("sdk-v2"), "own_python": True}
    first = wait_for_end(shed.connection, start_execution(shed.connection, name, {}, launchers))

    (step,) = cli.json("pipelines", name, "--start")["steps"]

    assert step["cached_from"] == first["id"], step["cache_miss"]


def test_a_terminal_shows_the_steps_live_until_the_execution_is_stopped(cli, shed):
    held = script_step(shed, "held", HELD.format(name=unique()))
    name = create_pipeline(shed, held, script_step(shed, "later", after=["held"]))
    execution_id = cli("pipelines", name, "--start", "--detach").stdout.strip()
    screen, terminal = pty.openpty()
    variables = {**cli.env, "TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "120", "LINES": "24"}

    with subprocess.Popen(
        [TRAINSHED, "pipelines", name, "--follow"], stdout=terminal, env=variables
    ) as follower:
        os.close(terminal)
        shown = b""
        while b"Waiting" not in shown:
            shown += os.read(screen, 4096)
        stopped = cli.json("pipelines", execution_id, "--stop")
        with suppress(OSError):  # A terminal's end is an error.
            while True:
                shown += os.read(screen, 4096)
    os.close(screen)

    assert statuses(stopped) == {"held": "stopped", "later": "skipped"}
    assert follower.returncode == 1
    assert b"held   Processing  Stopped" in shown


def test_why_gives_the_steps_cause_and_rerun_goes_on_from_it_with_the_edited_code(cli, shed):
    steps = [
        script_step(shed, "prepare"),
        script_step(shed, "fit", BROKEN, after=["prepare"]),
        gate_step(["fit"], [script_step(shed, "report", "print('old')")], [fail_step("No.")]),
    ]
    first = execute(shed, create_pipeline(shed, *steps))

    why = cli("why", first["arn"])
    assert "The step fit of" in why.stderr
    assert "KeyError: 'label'" in why.stdout
    assert "fit.py, line 1" in why.stdout

    cli.write("src/steps/prepare.py", "print('edited')")
    cli.write("src/steps/fit.py", "print('mended')")
    cli.write("src/steps/report.py", "print('new')")
    cli.write("other/fit.py", "print(1)")
    assert "--source-dir" in cli("rerun", first["id"], code=2).stderr
    rerun = cli("rerun", first["id"], "--source-dir", "src/steps")

    assert "--from prepare repeats it" in rerun.stderr
    second = cli.json("pipelines", first["pipeline"], "--follow")
    prepare, fit, _, report = [step for step in second["steps"] if step["status"] == "succeeded"]
    assert (prepare["reused_from"], prepare["job"]) == (first["id"], first["steps"][0]["job"])
    assert shed.printed(fit["target"]["name"]) == ["mended"]
    assert shed.printed(report["target"]["name"]) == ["new"]

    third = cli.json("rerun", second["id"], "--from", "prepare", "--source-dir", "src/steps")
    assert shed.printed(third["steps"][0]["target"]["name"]) == ["edited"]
    assert not any(step["reused_from"] for step in third["steps"])


def test_a_callback_step_shows_its_token_and_its_inputs(cli, shed):
    pipeline = Pipeline(shed, step("ask", "Callback", {"table": "sales"}, SqsQueueUrl="queue"))

    started = cli("pipelines", pipeline.name, "--start", "--detach")

    execution_id = started.stdout.strip()
    assert f"`trainshed pipelines {execution_id}` shows the token" in started.stderr
    wait_until(lambda: find_execution(shed.connection, execution_id)["steps"][0]["callback"])
    waiting = find_execution(shed.connection, execution_id)["steps"][0]["callback"]
    assert waiting["inputs"] == {"table": "sales"}
    shown = cli("pipelines", f"execution/{execution_id}").stdout
    assert f"waits for an answer to the token {waiting['token']}" in shown
    pipeline.client.send_pipeline_execution_step_success(CallbackToken=waiting["token"])
    assert wait_for_end(shed.connection, execution_id)["steps"][0]["callback"] is None


def test_fields_that_have_no_effect_are_reported(cli, shed):
    gate = condition("gate", DependOn=["other"])
    gate["Arguments"]["IfStep"] = [fail("refuse")]
    pipeline = Pipeline(shed, gate, MlflowConfig={"MlflowResourceArn": "arn"})

    notices = cli("pipelines", pipeline.name, "--start").stderr.splitlines()

    assert notices == [
        "The field 'DependOn' of the step gate has no effect. Did you mean 'DependsOn'?",
        "The field 'IfStep' of the step gate has no effect. Did you mean 'IfSteps'?",
        "trainshed does not serve MLflow, so the definition's MlflowConfig has no effect.",
    ]


def test_going_on_from_a_result_that_was_overwritten_is_reported(cli, shed):
    folder = unique()
    prepare = shell("prepare", "echo first > out/rows", out=f"s3://{BUCKET}/{folder}")
    execution = Pipeline(shed, prepare, callback("ask", after=["prepare"])).start()
    execution.metadata("ask")
    execution.stop()
    execution.wait("Stopped")
    warning = "The step prepare is not run again, but its output out/rows has been replaced"

    def rerun_notices():
        rerun = cli.json("rerun", execution.id, "--detach")
        cli("pipelines", rerun["id"], "--stop")
        return " ".join(rerun["notices"])

    assert warning not in rerun_notices()
    shed.put(f"{folder}/rows", "second")
    assert warning in rerun_notices()
    assert warning in " ".join(execution.retry().describe()["Trainshed"]["notices"])
    execution.stop()
