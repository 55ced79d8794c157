import py_compile
import sys

import pytest

from support.package_index import PYTHON, SKLEARN, Machine
from support.wheels import install_wheels, make_venv, make_wheel
from trainshed.agent.environments.choose import WouldBuild
from trainshed.agent.environments.interpreter import inspect_interpreter
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import Environment, Gpu
from trainshed.model.settings.config import ImageMapping


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_a_caller_that_matches_the_image_is_used_and_its_patch_version_is_reported(machine):
    caller = machine.caller(scikit_learn="1.4.0")

    chosen = machine.choose(caller_interpreter=caller)

    assert chosen.interpreter == caller
    assert chosen.differences == ("scikit-learn is 1.4.0; the image has 1.4.2.",)


@pytest.mark.parametrize(
    ("image", "version"), [(SKLEARN, "1.5.0"), ("sagemaker-scikit-learn:1.4-2-py39-cpu", "1.4.2")]
)
def test_a_caller_with_another_framework_version_or_python_is_passed_over(machine, image, version):
    with pytest.raises(WouldBuild):
        machine.choose(image, may_build=False, caller_interpreter=machine.caller(scikit_learn=version))


def test_a_cpu_only_caller_is_passed_over_when_a_gpu_image_has_a_gpu(machine):
    image = f"pytorch-training:2.3-gpu-py3{sys.version_info.minor}"
    fields = {"may_build": False, "caller_interpreter": machine.caller(torch="2.3.0+cpu")}

    assert machine.choose(image, **fields).interpreter == fields["caller_interpreter"]
    with pytest.raises(WouldBuild):
        machine.choose(image, gpus=[Gpu(0, "GPU-0", "A10G", 1)], **fields)


@pytest.mark.parametrize("strict", [False, True])
def test_own_python_is_used_whatever_the_image_has(machine, strict):
    caller = machine.caller(scikit_learn="1.9.1")

    chosen = machine.choose(caller_interpreter=caller, own_python=True, strict=strict)

    assert chosen.interpreter == caller
    assert chosen.differences == ("scikit-learn is 1.9.1; the image has 1.4.2.",)


def test_own_python_that_is_broken_fails_the_job(machine):
    with pytest.raises(AttemptFailed, match="did not answer as Python does"):
        machine.choose(caller_interpreter="/bin/true", own_python=True)


@pytest.mark.parametrize(
    ("image", "why"),
    [
        ("trainshed", "the job names no image"),
        ("mine:1", "the image's content is unknown"),
        ("pytorch-training@sha256:0123", "the image's content is unknown"),
    ],
)
def test_without_a_known_image_the_caller_serves_or_else_the_service_with_advice(machine, image, why):
    caller = machine.caller()

    callers, services = machine.choose(image, caller_interpreter=caller), machine.choose(image)

    assert callers.description.endswith(f"{caller}: the caller's interpreter, as {why}.")
    assert services.interpreter == sys.executable
    assert "--image" in services.differences[-1]


def test_a_second_choice_starts_no_process(machine, monkeypatch):
    machine.publish_image()
    first = machine.choose()
    monkeypatch.delattr("subprocess.Popen")

    assert machine.choose() == machine.choose(may_build=False) == first


def test_an_install_into_the_caller_is_noticed(machine):
    caller = machine.caller()
    with pytest.raises(WouldBuild):
        machine.choose(caller_interpreter=caller, may_build=False)

    install_wheels(caller, *machine.publish("scikit-learn", "1.4.0"))

    assert "which matches the image" in machine.choose(caller_interpreter=caller).description


def test_a_mapping_wins_over_the_caller_and_an_earlier_choice_over_both(machine):
    mapped = make_venv(machine.folder / "mapped")
    fields = {
        "caller_interpreter": machine.caller(scikit_learn="1.4"),
        "mappings": (ImageMapping(pattern="*scikit*", interpreter=str(machine.folder / "mapped")),),
    }
    earlier = Environment(interpreter=sys.executable, description="earlier")

    assert machine.choose(**fields).interpreter == mapped
    assert machine.choose(**fields, chosen=earlier) == earlier


def test_a_mapping_builds_its_packages(machine):
    machine.publish("tiny", "1.0", "2.0")

    chosen = machine.choose("mine:1", mappings=(ImageMapping(pattern="mine:*", packages=("tiny<2",)),))

    assert machine.packages(chosen) == {"tiny": "1.0"}


@pytest.mark.parametrize(
    ("mapping", "complaint"),
    [
        (
            {"interpreter": "/no/such/python"},
            "/no/such/python of the mapping '\\*' in config.toml was not found",
        ),
        ({"interpreter": "/bin/true"}, "did not answer as Python does"),
        ({"packages": ("absent",)}, "cannot be built: .*absent"),
        ({"packages": ("tiny",), "python": "3.99"}, "Python 3.99 cannot be had"),
    ],
)
def test_a_mapping_that_cannot_work_says_why(machine, mapping, complaint):
    with pytest.raises(AttemptFailed, match=complaint):
        machine.choose(mappings=(ImageMapping(pattern="*", **mapping),))


def test_strict_mode_does_not_use_a_matching_caller(machine):
    caller = machine.caller(scikit_learn="1.4.2", extra="1.0")
    with pytest.raises(WouldBuild):
        machine.choose(caller_interpreter=caller, strict=True, may_build=False)
    with pytest.raises(AttemptFailed, match=r"mine is not known.*strict mode"):
        machine.choose("mine", caller_interpreter=caller, strict=True)


def test_an_unknown_image_with_no_code_names_the_mapping_to_add(machine):
    with pytest.raises(AttemptFailed, match=r'\[\[images\]\], set pattern = "\*mine:3"'):
        machine.choose("registry/mine:3", brings_code=False)


def test_a_remote_function_gets_its_caller_or_the_same_python_and_sdk(machine):
    machine.publish("sagemaker", "2.257.7", "3.0")
    caller = machine.caller()
    fields = {"image": "any", "remote_python": PYTHON, "remote_sdk": "2.257.7"}

    assert machine.choose(**fields, caller_interpreter=caller).interpreter == caller
    assert machine.packages(machine.choose(**fields, caller_interpreter="/gone")) == {"sagemaker": "2.257.7"}
    with pytest.raises(AttemptFailed, match=r"needs Python 3\.99"):
        machine.choose("any", remote_python="3.99", caller_interpreter=caller)


def test_a_conda_environment_is_found_by_name(machine, monkeypatch):
    prefix = machine.folder / "conda/envs/science"
    python = make_venv(prefix)
    (prefix / "conda-meta").mkdir()
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(machine.folder / "conda"))

    assert machine.choose(conda_environment="science").interpreter == python
    with pytest.raises(AttemptFailed, match="no conda environment named 'art'"):
        machine.choose(conda_environment="art")


@pytest.mark.parametrize(("cuda", "expected"), [("None", "torch 2.1.0"), ("'12.1'", None)])
def test_a_cpu_only_torch_is_recognised_without_importing_it(machine, cuda, expected):
    files = {"torch/__init__.py": "raise SystemExit", "torch/version.py": f"cuda: Optional[str] = {cuda}\n"}
    python = make_venv(machine.folder / "env", make_wheel(machine.wheels, "torch", "2.1.0", files=files))

    assert inspect_interpreter(python, machine.cache).cpu_only_framework == expected


def test_tensorflow_counts_as_cpu_only_without_cudnn(machine, monkeypatch):
    monkeypatch.setattr("ctypes.util.find_library", lambda name: None)
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    python = machine.caller(tensorflow="2.16.2")
    assert inspect_interpreter(python, machine.cache).cpu_only_framework == "tensorflow 2.16.2"

    install_wheels(python, *machine.publish("nvidia-cudnn-cu12"))

    assert inspect_interpreter(python, machine.cache).cpu_only_framework is None


def test_bytecode_is_found_on_disk_whatever_the_record_says(machine):
    python = machine.caller(plain="1.0")
    (module,) = machine.folder.glob("caller/lib/*/site-packages/plain.py")
    assert not inspect_interpreter(python, machine.cache).has_bytecode
    py_compile.compile(module)
    assert inspect_interpreter(python, machine.cache).has_bytecode
