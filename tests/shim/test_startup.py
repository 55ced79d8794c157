import os
import subprocess
import sys

import pytest

from trainshed.shim.settings import STARTUP_FOLDER, ShimSettings

SETTINGS = ShimSettings("http://127.0.0.1:1", "key", "secret", "us-east-1", None, {}, [], [], {})


def python(code, *path, shim=True):
    variables = {"PATH": os.environ["PATH"], "PYTHONPATH": os.pathsep.join(map(str, path))}
    if shim:
        variables = {**variables, **SETTINGS.to_variables()}
        variables["PYTHONPATH"] = os.pathsep.join([STARTUP_FOLDER, *map(str, path)])
    return subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True)


def fake_module(root, name, text):
    path = root.joinpath(*name.split(".")).with_suffix(".py")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_a_process_without_botocore_loads_next_to_nothing():
    code = "import sys; print(*sys.modules)"
    extra = set(python(code).stdout.split()) - set(python(code, shim=False).stdout.split())
    assert extra - {"sitecustomize", "__future__"} == {
        "_trainshed_shim",
        "_trainshed_shim.hook",
        "_trainshed_shim.state",
    }


def test_the_users_sitecustomize_still_runs(tmp_path):
    fake_module(tmp_path, "sitecustomize", "MARK = 'mine'; print('customised')")
    done = python(
        "import sitecustomize, sys; print(sitecustomize.MARK, '_trainshed_shim' in sys.modules)", tmp_path
    )
    assert (done.stdout, done.stderr) == ("customised\nmine True\n", "")


def test_a_broken_sitecustomize_is_reported_as_usual(tmp_path):
    fake_module(tmp_path, "sitecustomize", "import not_installed")
    done = python("print('went on')", tmp_path)
    assert done.stdout == "went on\n"
    assert "No module named 'not_installed'" in done.stderr


@pytest.mark.parametrize(
    "source", ["", "import time\ndef _logs_for_job(session, renamed): pass\nclass Session: pass"]
)
def test_a_patch_whose_target_is_missing_steps_aside_and_says_so(tmp_path, source):
    fake_module(tmp_path, "sagemaker.session", source)
    code = "import time, sagemaker.session as s; print(getattr(s, 'time', time) is time, type(s.__loader__).__name__)"
    done = python(code, tmp_path)
    assert done.stdout == "True SourceFileLoader\n"
    assert "sagemaker.session" in done.stderr
    assert "log_loops.patch_log_loops" in done.stderr
    assert "waits.patch_session" in done.stderr


def test_an_early_sdk_v2_has_its_log_loop_patched_in_the_method(tmp_path):
    source = "import time\nclass Session:\n    def logs_for_job(self, job_name, wait=False): pass"
    fake_module(tmp_path, "sagemaker.session", source)
    done = python("import time, sagemaker.session as s; print(s.time is time)", tmp_path)
    assert done.stdout == "False\n"
    assert "log_loops.patch_log_loops" not in done.stderr


def test_a_module_that_is_not_installed_fails_as_usual():
    assert "ModuleNotFoundError: No module named 'sagemaker'" in python("import sagemaker.session").stderr


def test_a_script_that_clears_its_environment_stays_on_the_service():
    done = python("import os; os.environ.clear(); import boto3; print(boto3.client('sts').meta.endpoint_url)")
    assert done.stdout == "http://127.0.0.1:1\n", done.stderr
