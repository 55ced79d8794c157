"""Secrets stay out of logs, the console and process arguments."""

import json
import os
import stat
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support import processing
from support.shed import GATED
from trainshed.model.jobs.failure_reason import MAX_FAILURE_REASON_LENGTH

PASSED = {"HF_TOKEN": "hf_0123456789abcdefghij", "HF_ENDPOINT": "http://me:pass-word@127.0.0.1:1/simple"}
REQUESTED = {"WANDB_API_KEY": "0123456789abcdef0123", "PAD_TOKEN": "<|a_rather_long_token|>"}


@pytest.mark.parametrize("warm", [False, True])
def test_a_job_that_prints_its_environment_gives_nothing_away(shed, warm):
    script = f"""
        import os
        print(dict(os.environ))
        open("/opt/ml/model/own", "w").write(os.environ["AWS_SECRET_ACCESS_KEY"])
        {GATED}
        raise SystemExit(1)
    """
    name = shed.hold(
        script,
        options={"environment": PASSED, "warm": warm},
        Environment=REQUESTED,
        HyperParameters={"hub_token": '"given-as-a-hyperparameter"'},
    )
    arguments = ""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            arguments += " ".join(process.cmdline())
    shed.release(name)
    job = shed.wait(name)

    own = shed.artifact(name)["own"].decode()
    shown = (
        shed.log(name)
        + job["FailureReason"]
        + json.dumps(job["Trainshed"])
        + (shed.home / "service.log").read_text()
    )
    for secret in (own, shed.connection.secret, PASSED["HF_TOKEN"], "pass-word", REQUESTED["WANDB_API_KEY"]):
        assert secret not in shown + arguments
    assert "given-as-a-hyperparameter" not in shown
    assert "'HF_ENDPOINT': 'http://[secret]@127.0.0.1:1/simple'" in shown
    assert REQUESTED["PAD_TOKEN"] in shown


@pytest.mark.parametrize("padding", [0, MAX_FAILURE_REASON_LENGTH - 15])
def test_the_failure_file_gives_nothing_away_even_where_it_is_cut(shed, padding):
    script = f"""
        import os
        open("/opt/ml/output/failure", "w").write("." * {padding} + os.environ["HF_TOKEN"])
        raise SystemExit(1)
    """
    job = shed.wait(name := shed.submit(script, options={"environment": PASSED}))

    assert job["Trainshed"]["attempts"][0]["ending"]["failure_text"] == "." * padding + "[secret]"
    assert PASSED["HF_TOKEN"][:10] not in json.dumps(job) + shed.log(name)


def test_the_exit_message_of_a_processing_job_gives_nothing_away(shed):
    script = 'printf "cannot log in with $WANDB_API_KEY" > /opt/ml/output/message; exit 1'

    name = processing.run(shed, script, "Failed", Environment=REQUESTED)

    assert processing.wait(shed, name)["ExitMessage"] == "cannot log in with [secret]"
    assert REQUESTED["WANDB_API_KEY"] not in json.dumps(shed.show(name)["Trainshed"]) + shed.log(name)


def test_names_without_a_separator_and_passwords_with_an_at_sign_are_hidden(shed):
    variables = {"PGPASSWORD": "0123456789abcdef", "DATABASE": "postgres://me:p@ss@db/a@b"}

    name = shed.run(f"import os; print(*map(os.getenv, {list(variables)}))", Environment=variables)

    assert shed.printed(name) == ["[secret] postgres://[secret]@db/a@b"]


def test_a_job_of_a_caller_elsewhere_gets_its_tokens_and_this_machines_paths(new_shed, monkeypatch):
    for name, value in {"HF_TOKEN": "the owner's", "GIT_SSL_CAINFO": "/here", "PIP_RETRIES": "7"}.items():
        monkeypatch.setenv(name, value)
    shed = new_shed()
    script = "import os; print(*map(os.environ.get, ('HF_TOKEN', 'GIT_SSL_CAINFO', 'PIP_RETRIES')))"

    def seen(**callers):
        return shed.printed(shed.run(script, options={"elsewhere": True, "environment": callers}))

    assert seen() == ["None /here 7"]
    assert seen(HF_TOKEN="mine", GIT_SSL_CAINFO="/there", PIP_RETRIES="1") == ["mine /here 1"]


def test_the_browser_is_handed_a_private_file_and_not_the_link(shed, tmp_path):
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n')
    browser.chmod(0o755)

    link = shed.cli("console", env={"BROWSER": str(browser), "HOME": str(tmp_path)}).stdout.strip()

    page = Path((tmp_path / "opened").read_text().strip().removeprefix("file://"))
    assert link in page.read_text()
    assert stat.S_IMODE(os.stat(page).st_mode) == 0o600
