import json
import signal

import pytest

COUNTS_ROWS = """
    import os, pathlib, sys
    rows = pathlib.Path(os.environ["SM_CHANNEL_TRAIN"], "rows.csv").read_text().split()
    print("arguments", sys.argv[1:], os.environ["COLOUR"])
    print("loss=0.5", "loss=0.25", sep="\\n")
    pathlib.Path(os.environ["SM_MODEL_DIR"], "count").write_text(str(len(rows)))
    pathlib.Path(os.environ["SM_OUTPUT_DATA_DIR"], "files").write_text(" ".join(sorted(os.listdir())))
"""
RESUMES = """
    import pathlib, signal
    saved = pathlib.Path("/opt/ml/checkpoints/step")
    if saved.exists():
        print("resumed from", saved.read_text())
    else:
        saved.write_text("100")
        print("saved step 100")
        signal.pause()
"""


@pytest.mark.parametrize("flags", [(), ("--no-compression",), ("--output-path", "out")])
def test_a_script_is_trained_shown_and_fetched(cli, flags):
    cli.write("train.py", COUNTS_ROWS)
    cli.write("data/rows.csv", "a\nb\nc\n")
    cli.write(".gitignore", "*.log")
    cli.write("old.log")
    done = cli(
        *("train", "train.py", "--source-dir", ".", "--channel", "train=data", "--hp", "epochs=3"),
        *("--hp", "note=it's 1", "--env", "COLOUR=blue", "--metric", r"loss=loss=([\d.]+)", *flags),
    )
    assert """arguments ['--epochs', '3', '--note', "it's 1"] blue\n""" in done.stdout
    for words in ("(ignored by .gitignore): old.log", "(a channel): data/", "Completed after", "loss = 0.25"):
        assert done.stderr.count(words) == 1
    name = done.stderr.partition("Started ")[2].split()[0]

    shown = " ".join(cli("show", name).stdout.split())
    for words in (f"{name} Completed", "Script train.py", "epochs 3", "Attempt 1: succeeded", "loss 0.25"):
        assert words in shown
    assert cli("logs", name, "--tail", "1").stdout == "loss=0.25\n"
    assert cli("ls", name, "-q").stdout == f"{name}\n"

    cli("get", name, "results")
    assert (cli.folder / "results/model/count").read_text() == "3"
    assert (cli.folder / "results/output/files").read_text() == ".gitignore train.py"
    assert "--force" in cli("get", name, "results", code=2).stderr
    assert [part["part"] for part in cli.json("get", name, "results", "--force")] == ["model", "output"]


def test_a_failure_exits_with_1_and_says_why_once(cli):
    done = cli("train", cli.write("train.py", "import nowhere_to_be_found"), code=1)
    assert done.stdout.count("Fix: Add the line") == done.stderr.count("Fix: Add the line") == 1
    assert cli("train", "train.py", "--json", code=1).stderr.count("Fix: Add the line") == 1
    name = done.stderr.partition("Started ")[2].split()[0]
    assert "nowhere_to_be_found" in cli("show", name).stdout.partition("Why it failed")[2]
    assert "nowhere_to_be_found" in cli("wait", name, code=1).stdout
    assert "trainshed why" in cli("get", name, code=2).stderr


def test_json_leaves_stdout_to_the_description(cli):
    done = cli("train", cli.write("train.py", r"print('\x1b]0;title\x07plain')"), "--json")
    assert json.loads(done.stdout)["TrainingJobStatus"] == "Completed"
    assert "\nplain\n" in done.stderr


def test_a_dry_run_shows_the_command_and_starts_nothing(cli):
    flags = ("train", cli.write("train.py"), "--hp", "rate=0.1", "--name", "only-a-dry-run", "--dry-run")
    assert "train.py --rate 0.1" in cli(*flags).stdout
    plan = cli.json(*flags)
    assert (plan["source"], plan["variables"]["SM_HP_RATE"]) == (["train.py"], "0.1")
    assert cli.json("ls", "only-a-dry-run") == []


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("gone.py",), "gone.py does not exist"),
        (("train.py", "--hp", "epochs"), "KEY=VALUE"),
        (("train.py", "--channel", "train=gone"), "gone, which does not exist"),
        (("train.py", "--name", "no spaces"), "no spaces"),
        (("train.py", "--instance-type", "ml.nonsense"), "ml.nonsense"),
        (("train.py", "--python", "gone/python"), "no Python interpreter"),
        (("train.py", "--metric", "loss=("), "regex"),
    ],
)
def test_bad_use_exits_with_2_and_names_the_cause(cli, flags, words):
    cli.write("train.py")
    assert words in cli("train", *flags, code=2).stderr


def test_ctrl_c_says_that_the_job_goes_on(cli):
    with cli.start("train", cli.write("train.py", "import signal; print('ready'); signal.pause()")) as train:
        assert "ready\n" in train.stdout
        train.send_signal(signal.SIGINT)
        said = train.stderr.read()
    assert train.returncode == 130
    name = said.partition("trainshed stop ")[2].strip()
    assert f"Job {name} goes on" in said
    cli("wait", name, "--timeout", "0", code=124)
    assert "--force" in cli("rm", name, code=2).stderr
    assert f"{name}: Stopped" in cli("stop", name).stdout


def test_a_scheduled_interruption_is_survived(cli):
    done = cli("train", cli.write("train.py", RESUMES), "--interrupt-at-log", "saved step")
    assert "resumed from 100" in done.stdout
    assert "and 2 attempts" in done.stderr


def test_injected_faults_show_as_attempts(cli):
    name = cli.submit(RESUMES, "--spot")
    cli.wait_for_line(name, "saved step 100")
    cli("inject", name, "interrupt")
    cli("wait", name)
    shown = cli("show", name).stdout
    assert shown.index("Attempt 1: interrupted") < shown.index("Attempt 2: succeeded")
    cli("get", name, "results", "--checkpoints")
    assert (cli.folder / "results/checkpoints/step").read_text() == "100"
    assert name in cli("inject", name, "interrupt", code=2).stderr

    name = cli.submit("import signal; print('ready'); signal.pause()")
    cli.wait_for_line(name, "ready")
    cli("inject", name, "lose-host")
    assert "InternalServerError" in cli("wait", name, code=1).stdout


def test_rm_frees_a_name_and_can_end_a_warm_pool(cli):
    flags = ("train", cli.write("train.py"), "--name", "taken", "--volume-size", "33", "--keep-alive", "1m")
    cli(*flags)
    assert "trainshed rm taken" in cli(*flags, code=2).stderr
    assert "taken available kept for 1 min" in " ".join(cli("status").stdout.split())
    assert "--force" in cli("rm", "taken", code=2).stderr
    assert cli.json("rm", "taken", "--force") == {"deleted": ["taken"]}
    assert "taken" in cli("show", "taken", code=2).stderr


def test_only_a_job_that_saved_something_is_worth_fetching(cli):
    saves = "open('/opt/ml/output/data/report', 'w').close()"

    assert "trainshed get" not in cli("train", cli.write("idle.py")).stderr
    assert "trainshed get" in cli("train", cli.write("saves.py", saves)).stderr
