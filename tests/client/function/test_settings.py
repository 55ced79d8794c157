"""What is settled before a service is needed."""

import functools
import inspect
import subprocess
import sys
import threading

import pytest

import trainshed
from trainshed.client.function.conda import with_python
from trainshed.guest.function import PYTHON, Tampered, seal, unseal


@pytest.fixture(autouse=True)
def nothing_is_submitted(monkeypatch, tmp_path):
    monkeypatch.setenv("TRAINSHED_HOME", str(tmp_path / "home"))
    yield
    assert not (tmp_path / "home").exists()


def scale(value: int, /, factor: float = 2, *, name: str = "") -> float:
    """Multiplies."""
    return value * factor


def test_the_decorator_keeps_the_function_and_shows_its_settings():
    decorated = trainshed.remote(instance_type="ml.g5.xlarge", volume_size=None)(scale)
    assert inspect.signature(decorated) == inspect.signature(scale)
    assert (decorated.__name__, decorated.__doc__, decorated.wrapped_func) == ("scale", "Multiplies.", scale)
    settings = decorated.job_settings
    assert (settings.instance_type, settings.volume_size, settings.subnets) == ("ml.g5.xlarge", 30, None)
    assert trainshed.remote(decorated).wrapped_func is scale


@pytest.mark.full
def test_type_checkers_see_the_signature(tmp_path):
    (tmp_path / "use.py").write_text(
        "import trainshed\n"
        "@trainshed.remote(instance_count=1)\n"
        "def f(x: int) -> str: return str(x)\n"
        "reveal_type(f(1))\n"
        "f('one')\n"
        "reveal_type(trainshed.RemoteExecutor().submit(f, 1).result())\n"
        "trainshed.RemoteExecutor(volume_size='big')\n"
    )
    argv = [sys.executable, "-m", "mypy", "--cache-dir", tmp_path / "cache", "use.py"]
    lines = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()
    assert [line.split(": ")[:2] for line in lines[:-1]] == [
        *(["use.py:4", "note"], ["use.py:5", "error"], ["use.py:6", "note"], ["use.py:7", "error"])
    ]
    assert all(line.endswith('str"') for line in (lines[0], lines[2]))


@pytest.mark.parametrize("make", [trainshed.remote, trainshed.RemoteExecutor])
@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({"instance_count": 2}, ValueError, "exactly one of spark_config"),
        ({"instance_count": 2, "use_torchrun": True, "use_mpirun": True}, ValueError, "exactly one"),
        ({"instance_count": 2, "use_mpirun": True, "spark_config": {}}, ValueError, "exactly one"),
        ({"instance_count": 0}, ValueError, "at least 1"),
        ({"instance": "x"}, TypeError, "unexpected keyword argument 'instance'"),
        ({"max_runtime_in_seconds": "long"}, TypeError, "max_runtime_in_seconds"),
        ({"environment_variables": {"A": 1}}, TypeError, "environment_variables"),
        ({"dependencies": "setup.py"}, ValueError, r"requirements \.txt"),
        ({"dependencies": ["numpy"]}, TypeError, "path of a file"),
        ({"dependencies": "e.yml", "job_conda_env": "mine"}, ValueError, "would change"),
        ({"pre_execution_commands": "ls"}, TypeError, "list of strings"),
        ({"pre_execution_commands": ["ls"], "pre_execution_script": "a.sh"}, ValueError, "not both"),
        ({"custom_file_filter": "*.csv"}, TypeError, "ignore_patterns"),
        ({"s3_root_uri": "/data"}, ValueError, "s3://"),
    ],
)
def test_bad_settings_are_named(make, settings, kind, words):
    with pytest.raises(kind, match=words):
        make(**settings)


@pytest.mark.parametrize(
    ("args", "kwargs", "words"),
    [
        ((), {}, "missing"),
        ((1, 2, 3), {}, "too many"),
        ((1,), {"size": 1}, "size"),
        ((1, 2), {"factor": 2}, "multiple"),
    ],
)
def test_arguments_are_checked_against_the_signature(args, kwargs, words):
    for call in (trainshed.remote(scale), functools.partial(trainshed.RemoteExecutor().submit, scale)):
        with pytest.raises(TypeError, match=rf"scale\(\): .*{words}"):
            call(*args, **kwargs)


def test_what_cannot_be_pickled_is_named():
    lock = threading.Lock()
    with pytest.raises(trainshed.RemoteFunctionError, match=r"Argument 2 of scale\(\) cannot be pickled"):
        trainshed.remote(scale)(1, lock)
    with pytest.raises(trainshed.RemoteFunctionError, match=r"Argument 'name' of .*_thread\.lock"):
        trainshed.remote(scale)(1, name=[lock])
    with pytest.raises(trainshed.RemoteFunctionError, match="cannot be pickled, as it uses 'lock'"):
        trainshed.remote(lambda: lock.locked())()


def test_generators_and_positional_settings_are_refused():
    with pytest.raises(TypeError, match="generator"):
        trainshed.remote(lambda: (yield))
    with pytest.raises(TypeError, match="Settings go by keyword"):
        trainshed.remote("ml.m5.large")


def test_any_change_to_an_envelope_is_noticed():
    envelope = seal("key", "call", {"a": "b\n"}, b"pickle\n")
    header, stream = unseal("key", "call", envelope)
    assert (header, stream.read()) == ({"a": "b\n"}, b"pickle\n")
    flipped = [envelope[:n] + bytes([byte ^ 1]) + envelope[n + 1 :] for n, byte in enumerate(envelope)]
    damaged = [*flipped, *(envelope[:n] for n in range(len(envelope))), envelope + b"."]
    for arguments in [
        ("other", "call", envelope),
        ("key", "outcome", envelope),
        *(("key", "call", d) for d in damaged),
    ]:
        with pytest.raises(Tampered):
            unseal(*arguments)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dependencies:\n  - numpy\n", "dependencies:\n  - PIN\n  - numpy\n"),
        (
            "dependencies: # a\n\n# b\n- python-dateutil\n",
            "dependencies: # a\n\n# b\n- PIN\n- python-dateutil\n",
        ),
        ("dependencies: [numpy]\n", "dependencies: [PIN, numpy]\n"),
        ("dependencies:\n  - conda-forge::python>=3.9\n", None),
        ("dependencies: [numpy, 'python=3.9']\n", None),
    ],
)
def test_a_conda_file_without_python_gets_ours(text, expected):
    assert with_python(text) == (expected or text).replace("PIN", f"python={PYTHON}")


def test_decorating_loads_nothing_heavy():
    code = "import sys, trainshed; trainshed.remote(print); trainshed.RemoteExecutor(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "cloudpickle" in loaded
    assert not loaded & {"boto3", "botocore", "aiohttp", "rich", "click", "asyncio", "psutil"}
