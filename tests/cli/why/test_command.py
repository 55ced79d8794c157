import gzip
import json
import os
import subprocess
import sys

import pytest

LOG = b'Traceback (most recent call last):\n  File "fit.py", line 7, in <module>\n    go()\nKeyError: 3\n'
FIX = (
    "Add 3 to the dictionary, configuration or table that fit.py, line 7 (`go()`) reads, or use a key that it has."
    " Print its keys there to see which."
)
RULE = "[[rule]]\nname = 'mine'\nmatch = 'KeyError: 3'\nsummary = '{}'\n"


@pytest.fixture
def why(tmp_path):
    (tmp_path / "job.log").write_bytes(LOG)

    def run(*arguments, stdin=b"", start=("-m", "trainshed")):
        done = subprocess.run(
            [sys.executable, *start, "why", *arguments],
            cwd=tmp_path,
            env={**os.environ, "TRAINSHED_HOME": str(tmp_path / "home")},
            input=stdin,
            capture_output=True,
        )
        return done.returncode, (done.stdout + done.stderr).decode()

    return run


def test_a_file_is_explained_without_a_service(why, tmp_path):
    assert why("job.log") == (
        0,
        "Cause (model_code): The script raised KeyError: 3\n"
        "  log line 4: KeyError: 3\n"
        "Your code: fit.py, line 7, in <module>: go()\n"
        f"Fix: {FIX}\n"
        "Retry: will not help until something changes.\n",
    )
    assert not (tmp_path / "home").exists()


def test_a_file_needs_nothing_that_windows_lacks(why):
    start = (
        "import sys, runpy;"
        "sys.modules.update(dict.fromkeys(['fcntl', 'pwd', 'grp', 'resource', 'termios']));"
        "runpy.run_module('trainshed', run_name='__main__')"
    )
    assert why("job.log", start=("-c", start)) == why("job.log")


def test_json_from_a_compressed_pipe(why):
    code, output = why("-", "--json", stdin=gzip.compress(LOG))
    assert code == 0
    assert json.loads(output) == {
        "sure": True,
        "missing": "",
        "comparison": None,
        "platform": "plain",
        "verdict": "cause",
        "kind": "model_code",
        "summary": "The script raised KeyError: 3",
        "evidence": [{"line": 4, "text": "KeyError: 3"}],
        "fix": FIX,
        "retry_helps": False,
    }


def test_named_rules_come_before_the_homes(why, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "rules.toml").write_text(RULE.format("From the home."))
    (tmp_path / "named.toml").write_text(RULE.format("From the flag."))
    assert "From the home." in why("job.log")[1]
    assert "From the flag." in why("job.log", "--rules", "named.toml")[1]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["other.log"], "There is no file other.log"),
        (["."], "Cannot read ."),
        (["-"], "Cannot unpack"),
        (["job.log", "--rules", "job.log"], "job.log: The rules are not valid TOML"),
        (["job.log", "--rules", "none.toml"], "Cannot read the rules in none.toml"),
    ],
)
def test_bad_input_is_named(why, arguments, complaint):
    code, output = why(*arguments, stdin=gzip.compress(LOG)[:-12])
    assert code != 0
    assert complaint in output
    assert "Traceback" not in output
