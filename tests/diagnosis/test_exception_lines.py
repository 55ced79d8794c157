"""Which line is the exception, which exception is the inner one, and when that is not sure."""

import pytest

from trainshed.diagnosis.reader import diagnose
from trainshed.diagnosis.render import render

HEADING = "Traceback (most recent call last):\n"
INNER = "KeyError: 'label'"
GPU_FULL = "torch.OutOfMemoryError: CUDA out of memory."
TIME_LIMIT = "slurmstepd: error: *** JOB 41 ON n1 CANCELLED AT 2025-01-02T03:04:05 DUE TO TIME LIMIT ***\n"
HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"


def frame(source="go()", function="<module>", file="fit.py"):
    return f'  File "{file}", line 7, in {function}\n    {source}\n'


def raised(exception, **place):
    return f"{HEADING}{frame(**place)}{exception}\n"


FORMS = {
    "plain": lambda log: log,
    "unindented": lambda log: "".join(line.lstrip(" ") for line in log.splitlines(keepends=True)),
    "doubled": lambda log: "".join(line * 2 for line in log.splitlines(keepends=True)),
    "labelled": lambda log: "".join(f"[rank0]: {line}" for line in log.splitlines(keepends=True)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "source",
    [
        "fire.Fire(main)",
        "Trainer(config)",
        "app.Runner",
        "problem = ValueError(text)",
        'assert rows, "InputError: no rows"',
        "go()\nAccuracy: 0.25",
        "go()\nValidation: 3%|  | 3/100",
    ],
)
def test_source_code_and_stray_output_are_not_the_exception(source, form):
    log = f"{HEADING}{frame(source)}{frame(source, 'main')}{INNER}\n"
    assert diagnose(FORMS[form](log)).exception == INNER


@pytest.mark.parametrize("source", ["fire.Fire(main)", "app.Runner", 'print("ValueError: no rows")'])
def test_a_traceback_that_is_cut_after_its_source_code_has_no_cause(source):
    assert diagnose(HEADING + frame(source)).verdict == "cause_absent"


CELL = (
    f"KeyError      Traceback (most recent call last)\nCell In[3], line 2\n----> 2 row['label']\n\n{INNER}\n"
)
WORKER = raised(INNER, function="work")
WRAPPED = {
    "nbclient": "nbclient.exceptions.CellExecutionError: An error occurred while executing the following cell:\n"
    f"------------------\nrow = dict()\nrow['label']\n------------------\n{CELL}",
    "papermill": f'papermill.exceptions.PapermillExecutionError: \n-----\nException encountered at "In [3]":\n{CELL}',
    "Ray": f"ray.exceptions.RayTaskError(KeyError): ray::work() (pid=7)\n{frame(function='work')}{INNER}",
    "DataLoader": f"KeyError: Caught KeyError in DataLoader worker process 0.\nOriginal {WORKER}",
    "PySpark": "pyspark.errors.exceptions.captured.PythonException:\n"
    f"  An exception was thrown from the Python worker. Please see the stack trace below.\n{WORKER}",
    "an unknown pool": f"pool.WorkerError: Task 3 failed with:\n{WORKER}",
    "TorchScript": "RuntimeError: The following operation failed in the TorchScript interpreter.\n"
    f"Traceback of TorchScript, serialized code (most recent call last):\n{frame(function='forward')}"
    f"Traceback of TorchScript, original code (most recent call last):\n{frame(function='forward')}{INNER}",
    "on one line": f"RuntimeError: The child failed: {WORKER}",
}


@pytest.mark.parametrize("name", WRAPPED)
def test_an_exception_inside_anothers_message_is_the_cause(name):
    found = diagnose(raised(WRAPPED[name]))
    assert (found.exception, found.sure) == (INNER, True), render(found)


@pytest.mark.parametrize(
    "log",
    [
        f'joblib.externals.loky.process_executor._RemoteTraceback: \n"""\n{WORKER}"""\n\n'
        f"The above exception was the direct cause of the following exception:\n\n{raised(INNER)}",
        raised(INNER, file="child.py")
        + raised("subprocess.CalledProcessError: Command 'python child.py' returned non-zero exit status 1."),
    ],
)
def test_a_childs_exception_above_its_parents_is_the_cause(log):
    assert diagnose(log).exception == INNER


def test_javas_exception_is_taken_from_inside_py4js():
    inner = "java.lang.IllegalArgumentException: features does not exist."
    message = (
        "py4j.protocol.Py4JJavaError: An error occurred while calling o7.fit.\n"
        f": org.apache.spark.SparkException: Job aborted due to stage failure: {inner}\n"
    )
    assert diagnose(raised(message + "\tat org.apache.Task.run(Task.scala:9)\n" * 60)).exception == inner


DOUBTFUL = {
    "a word where the exception would be": raised("Accuracy: low"),
    "a later traceback is cut off": raised(GPU_FULL, function="probe") + HEADING + frame(),
    "two caught errors": raised(GPU_FULL, function="probe") + raised(INNER, function="main"),
    "the fallback fails": raised(GPU_FULL, source="on_gpu()") + HANDLING + raised(INNER, source="on_cpu()"),
    "an echo of another failure": raised("threading.BrokenBarrierError"),
    "results follow": raised(INNER) + "test accuracy: 0.91\n",
    "a hang after an error": "step 1\nCUDA out of memory\n" + TIME_LIMIT,
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_cause_that_the_log_does_not_prove_is_not_sure(name):
    found = diagnose(DOUBTFUL[name])
    assert (found.verdict, found.sure) == ("cause", False), render(found)


def test_an_uncaught_exception_of_cpp_has_no_frames_to_compare():
    abort = (
        "terminate called after throwing an instance of 'c10::Error'\n  what():  CUDA error: unknown error\n"
    )
    assert diagnose(raised("RuntimeError: CUDA error: unknown error") + abort).kind == "hardware_mismatch"


@pytest.mark.parametrize("number", ["7", "  7"])
def test_the_source_line_has_nothing_of_richs_box(number):
    box = f"╭─ Traceback (most recent call last) ─╮\n│ /a/fit.py:7 in main │\n│ ❱ {number} │   go()   │\n"
    log = f"{box}╰───╯\n{INNER}\n"
    assert diagnose(log).frame.source == "go()"
