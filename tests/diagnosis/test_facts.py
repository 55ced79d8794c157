"""What the service knows, and the words that it takes from a diagnosis."""

import pytest

from trainshed.diagnosis.reader import diagnose
from trainshed.diagnosis.render import headline, render
from trainshed.model.diagnosis import Facts

GIB = 2**30


def raised(exception):
    frame = '  File "/opt/ml/code/fit.py", line 7, in <module>\n    go()'
    return f"Traceback (most recent call last):\n{frame}\n{exception}\n"


def explain(log, **facts):
    return diagnose(log, facts=Facts(failed=True, **facts))


def test_a_missing_file_lists_its_neighbours():
    log = raised(
        "FileNotFoundError: [Errno 2] No such file or directory: '/opt/ml/input/data/train/rows.csv'"
    )
    found = explain(log, channels={"train": ("notes.txt", "2024/rows.csv")})
    assert "Channel 'train' holds: 2024/rows.csv, notes.txt. Did you mean 2024/rows.csv?" in found.summary


@pytest.mark.parametrize(
    ("channels", "said"), [({"training": ()}, "training (SM_CHANNEL_TRAINING)"), ({}, "has no channels")]
)
def test_a_missing_channel_lists_the_others(channels, said):
    assert said in explain(raised("KeyError: 'SM_CHANNEL_TRAIN'"), channels=channels).summary


def test_a_missing_module_shows_the_upload():
    files = ("fit.py", "lib/utils/io.py", "lib/requirements.txt")
    fix = explain(raised("ModuleNotFoundError: No module named 'utils'"), source_files=files).fix
    assert "The upload has lib/utils/io.py" in fix
    assert "lib/requirements.txt was not installed" in fix


def test_the_kernels_word_on_memory_outranks_the_log():
    found = explain(
        raised("ValueError: x"), oom_killed=True, peak_memory_bytes=7 * GIB, memory_total_bytes=8 * GIB
    )
    assert found.kind == "host_oom"
    assert "peaked at 7.0 GiB of 8.0 GiB" in found.summary
    assert "probably" not in found.summary


def test_a_kill_with_memory_to_spare_is_not_put_down_to_memory():
    found = explain("step 1\n", signal=9, peak_memory_bytes=GIB, memory_total_bytes=64 * GIB)
    assert found.verdict == "cause_absent"
    assert "SIGKILL" in found.summary


@pytest.mark.parametrize(
    ("facts", "kind"),
    [
        ({"signal": 11}, "native_crash"),
        ({"exit_code": 132}, "hardware_mismatch"),
        ({"signal": 15}, "unknown"),
    ],
)
def test_a_signal_explains_a_silent_log(facts, kind):
    assert explain("", **facts).kind == kind


def test_a_silent_exit_quotes_the_last_output_under_its_own_number():
    found = explain(
        "loading\nno rate in the config\n", exit_code=3, first_line=41, first_failed_host="algo-2"
    )
    assert found.verdict == "cause_absent"
    assert [(each.line, each.text) for each in found.evidence] == [(42, "no rate in the config")]
    assert "exit code 3" in found.summary
    assert "algo-2 failed first" in found.summary


def test_our_own_closing_words_are_not_read_as_the_jobs():
    log = raised("ValueError: x")
    closed = log + "".join(f"[trainshed] {line}\n" for line in render(explain(log)).split("\n"))
    assert diagnose(closed) == diagnose(log, facts=Facts(platform="trainshed"))


def test_the_headline_gives_the_exception_and_the_users_frame():
    found = explain(raised("RuntimeError: CUDA out of memory."))
    assert (
        headline(found, 640)
        == "RuntimeError: CUDA out of memory. (at /opt/ml/code/fit.py, line 7, in <module>)"
    )


def test_the_headline_gives_the_exception_when_a_line_above_it_is_blamed():
    log = "upload: An error occurred (NoSuchUpload)\n" + raised("OSError: NoSuchUpload on a.pt")
    assert headline(explain(log), 640).startswith(
        "OSError: NoSuchUpload on a.pt (at /opt/ml/code/fit.py, line 7"
    )


def test_a_long_message_leaves_room_for_the_frame():
    found = explain(raised("ValueError: " + "long " * 500))
    for limit in range(300):
        short = headline(found, limit)
        assert len(short) <= limit
        assert limit < 60 or (short.startswith("ValueError") and "fit.py, line 7" in short)


def test_a_log_cannot_drive_the_terminal():
    found = explain(raised("ValueError: a\x07b\x9bc\u202ed"))
    assert r"a\x07b\x9bc\u202ed" in render(found)
    assert headline(found, 640).isprintable()


def test_an_exceptions_words_end_before_the_next_sentence():
    found = explain(raised("LookupError: no shard (3)"), first_failed_host="algo-2")
    assert found.summary.endswith("no shard (3). algo-2 failed first.")


def test_a_remote_functions_missing_file_or_module_names_the_sdks_setting():
    channels = {"sagemaker_remote_function_bootstrap": ("job_driver.sh",)}
    log = raised("FileNotFoundError: [Errno 2] No such file or directory: 'conf/params.json'")
    assert "custom_file_filter" in explain(log, channels=channels).fix

    frame = (
        'Traceback (most recent call last):\n  File "/v/remote_function/core/serialization.py", line 1, in f'
    )
    log = (
        f"{frame}\nModuleNotFoundError: No module named 'mylib'\n\n"
        "The above exception was the direct cause of the following exception:\n\n"
        f"{frame}\nsagemaker.remote_function.errors.DeserializationError: Error when deserializing bytes"
        " downloaded from s3://b/payload.pkl: ModuleNotFoundError(\"No module named 'mylib'\").\n"
    )
    assert "If mylib is your own code, pass include_local_workdir=True" in explain(log, channels=channels).fix
