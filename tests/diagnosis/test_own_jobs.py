"""What the service knows sharpens the diagnosis of real jobs, wherever that is shown."""

import json
import sys

import pytest

import trainshed
from support.shed import channel, unique

CRASHES_IN_A_THREAD = """
    import ctypes, faulthandler, threading
    faulthandler.enable()
    def decode():
        ctypes.string_at(0)
    worker = threading.Thread(target=decode)
    worker.start()
    worker.join()
"""


def diagnosis(shed, *arguments, **keywords):
    return shed.wait(shed.submit(*arguments, **keywords))["Trainshed"]["diagnosis"]


def test_a_missing_files_neighbours_are_named_everywhere(shed, tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSHED_HOME", str(shed.home))
    (tmp_path / "data" / "2024").mkdir(parents=True)
    (tmp_path / "data" / "2024" / "rows.csv").write_text("1")
    (tmp_path / "fit.py").write_text("open('/opt/ml/input/data/train/rows.csv')")
    with pytest.raises(trainshed.JobFailed) as raised:
        trainshed.Estimator(tmp_path / "fit.py").fit({"train": tmp_path / "data"}, logs=False)

    name, advice = raised.value.job_name, "Did you mean 2024/rows.csv?"
    assert advice in str(raised.value)
    assert advice in raised.value.diagnosis.summary
    assert advice in shed.log(name)
    assert advice in " ".join(shed.cli("show", name).stdout.split())
    assert advice in json.loads(shed.cli("why", name, "--json").stdout)["summary"]


def test_a_channels_variable_is_spelt_as_the_job_has_it(shed):
    script = "import os; os.environ['SM_CHANNEL_MY-DATA']; os.environ['SM_CHANNEL_MY_DATA']"
    found = diagnosis(shed, script, InputDataConfig=[channel("my-data", shed.put(f"{unique()}/a", "1"))])
    assert "my-data (SM_CHANNEL_MY-DATA)" in found["summary"]


def test_a_module_that_was_left_out_is_set_against_the_upload(shed):
    assert (
        "The upload has lib/utils/a.py" in diagnosis(shed, "import utils", {"lib/utils/a.py": ""})["summary"]
    )


@pytest.mark.parametrize(("name", "kind"), [("SIGILL", "hardware_mismatch"), ("SIGKILL", "unknown")])
def test_a_signal_is_named_though_the_log_is_silent(shed, name, kind):
    found = diagnosis(shed, f"import os, signal; os.kill(os.getpid(), signal.{name})")
    assert found["kind"] == kind
    assert name in found["summary"]


def test_a_crash_with_a_stack_dump_names_the_call_in_the_thread_that_crashed(shed):
    found = diagnosis(shed, CRASHES_IN_A_THREAD, options={"interpreter": sys.executable})
    assert (found["kind"], found["frame"]["function"]) == ("native_crash", "decode")
    assert found["fix"].startswith("It crashed in string_at")
    assert "PYTHONFAULTHANDLER" not in found["fix"]
