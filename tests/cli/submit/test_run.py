import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from support.components import ROOT, python_of

TRAINSHED = [sys.executable, "-m", "trainshed"]
SHOW_VARIABLES = shlex.join([sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"])
OWN = {
    "AWS_ACCESS_KEY_ID": "USERKEY",
    "AWS_SECRET_ACCESS_KEY": "user's $ecret",
    "AWS_SESSION_TOKEN": "user-token",
    "AWS_ENDPOINT_URL_S3": "http://127.0.0.1:9",
    "PYTHONPATH": "/my/it's a `folder`",
}


def call(shed, *command, **variables):
    return subprocess.run(command, env={**shed.env, **variables}, capture_output=True, text=True)


def test_run_gives_the_command_its_arguments_and_exits_with_its_code(shed):
    done = shed.cli("run", "--strict", "sh", "-c", 'echo "$@"; exit 7', "sh", "--strict", "--help", "a b")
    assert (done.returncode, done.stdout) == (7, "--strict --help a b\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_signals_reach_the_command(shed, number):
    script = "trap 'exit 42' TERM HUP; echo ready; while :; do sleep 0.05; done"
    with subprocess.Popen(
        [*TRAINSHED, "run", "sh", "-c", script], env=shed.env, stdout=subprocess.PIPE
    ) as run:
        assert run.stdout.readline() == b"ready\n"
        run.send_signal(number)
        assert run.wait(60) == 42


def test_a_pipeline_in_the_command_ends_quietly(shed):
    done = shed.cli("run", "sh", "-c", "yes | head -1")
    assert (done.stdout, done.stderr) == ("y\n", "")


def test_a_script_runs_under_a_python_that_has_its_sdk(shed, tmp_path):
    script = tmp_path / "launch.py"
    script.write_text("import sys\nprint(sys.prefix, sys.argv[1:])\nsys.exit()\nimport sagemaker.session\n")
    prefix = os.path.dirname(os.path.dirname(python_of("sdk-v2")))
    ours = os.path.dirname(sys.executable)

    on_path = call(shed, *TRAINSHED, "run", script, "-x", PATH=f"{prefix}/bin", VIRTUAL_ENV=sys.prefix)
    active = call(shed, *TRAINSHED, "run", script, "-x", PATH=ours, VIRTUAL_ENV=prefix)
    nowhere = call(shed, *TRAINSHED, "run", script, PATH=ours, VIRTUAL_ENV="")

    assert on_path.stdout == active.stdout == f"{prefix} ['-x']\n"
    assert nowhere.returncode == 2
    assert "imports sagemaker" in nowhere.stderr
    assert f"{ours}/python (no sagemaker)" in nowhere.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no-such-program"], "was not found"),
        (["no-such-launcher.py"], "There is no file"),
        ([ROOT / "LICENSE"], "is not executable"),
        (["--pass-through", "sagemaker", "true"], "cannot be passed through"),
        (["--pass-through", "secrets manager", "true"], "not the name of an AWS service"),
        (["--retry-on-log", "x" * 5000, "true"], "fewer or shorter"),
    ],
)
def test_bad_use_is_explained(shed, arguments, message):
    done = call(shed, *TRAINSHED, "run", *arguments)
    assert done.returncode == 2
    assert message in done.stderr


def test_env_can_be_repeated_and_undone(shed):
    env = shlex.join([*TRAINSHED, "env"])
    steps = ["", f'eval "$({env})"', f'eval "$({env})"', f'eval "$({env} --unset)"']
    done = call(shed, "bash", "-c", "".join(f"{step}\n{SHOW_VARIABLES}\n" for step in steps) + "true", **OWN)
    before, once, twice, after = map(json.loads, done.stdout.splitlines())

    assert once["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:")
    assert once["PYTHONPATH"].endswith(f":{OWN['PYTHONPATH']}")
    assert not {"AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"} & set(once)
    assert "AWS_ENDPOINT_URL_S3 is set aside" in done.stderr
    assert twice == once
    assert after == before


@pytest.mark.parametrize("flags", [["--json"], ["--shell", "fish"], ["--shell", "zsh"]])
def test_env_does_not_print_the_users_keys(shed, flags):
    printed = call(shed, *TRAINSHED, "env", *flags, **OWN).stdout
    assert "AWS_SECRET_ACCESS_KEY" in printed
    assert "$ecret" not in printed
    assert "user-token" not in printed


def test_env_speaks_fish(shed):
    lines = call(shed, *TRAINSHED, "env", "--shell", "fish", **OWN).stdout.splitlines()
    assert "set -e AWS_SESSION_TOKEN;" in lines
    assert any(
        line.startswith("set -gx PYTHONPATH '") and line.endswith("it\\'s a `folder`';") for line in lines
    )


def test_env_as_json_is_enough_for_a_client_without_the_shim(shed):
    variables = json.loads(call(shed, *TRAINSHED, "env", "--json", **OWN).stdout)
    code = "import boto3; print(boto3.client('s3').list_buckets()['Buckets'] != [])"
    assert call(shed, sys.executable, "-E", "-c", code, **{**OWN, **variables}).stdout == "True\n"
