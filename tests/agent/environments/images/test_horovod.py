"""Horovod is compiled for the jobs that need it. Here the index has a tiny likeness of it."""

import sys
import tarfile

import pytest

from support.package_index import Machine
from support.wheels import make_wheel
from trainshed.agent.environments.images.horovod import with_horovod

IMAGE = f"registry/tensorflow-training:2.11-cpu-py3{sys.version_info.minor}"
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
WHEEL = "horovod-0.28.1-py3-none-any.whl"
# Like Horovod's own, this build fixes the version of TensorFlow that it finds.
BACKEND = f"""
import shutil, zipfile, tensorflow

def build_wheel(folder, *_):
    with zipfile.ZipFile(shutil.copy("{WHEEL}", folder), "a") as wheel:
        wheel.writestr("built_for.py", f"VERSION = {{tensorflow.VERSION!r}}")
    return "{WHEEL}"
"""


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    machine.publish_image(IMAGE)
    machine.publish("cloudpickle")
    machine.publish("packaging")
    return machine


def publish_horovod(machine, backend=BACKEND):
    source = machine.folder / "horovod-0.28.1"
    make_wheel(source, "horovod", "0.28.1")
    (source / "pyproject.toml").write_text(PROJECT)
    (source / "backend.py").write_text(backend)
    with tarfile.open(machine.wheels / f"{source.name}.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)


def add_horovod(machine, environment):
    return with_horovod(
        environment, IMAGE, cache=machine.cache, variables=machine.variables, say=machine.said.append
    )


@pytest.mark.full
def test_an_mpi_job_that_imports_horovod_gets_it_built_for_its_own_tensorflow(shed, machine):
    publish_horovod(machine)
    older = IMAGE.replace("2.11", "2.10")
    machine.publish_image(older)
    mpirun = "import os, sys\ndef main(): os.execvp('python', ['python', 'train.py'])"
    machine.publish("openmpi", "4.1.8", files={"mpirun.py": mpirun}, scripts={"mpirun": "mpirun:main"})
    script = "import horovod, built_for; print(built_for.VERSION)"

    def settings(image, **hyperparameters):
        return {
            "options": {"environment": machine.variables},
            "AlgorithmSpecification": {"TrainingImage": image, "TrainingInputMode": "File"},
            "HyperParameters": hyperparameters,
        }

    for image, version in ((IMAGE, "2.11.0"), (older, "2.10.1")):
        name = shed.run(script, **settings(image, sagemaker_mpi_enabled="true"))
        assert version in shed.printed(name)
    assert "horovod" in shed.failure(script, **settings(IMAGE))


def test_a_failed_compilation_says_why_and_is_tried_again(machine):
    publish_horovod(machine, backend="raise SystemExit('no cmake here')")
    plain = machine.choose(IMAGE)

    assert add_horovod(machine, plain) == plain
    assert "no cmake here" in machine.said[-1]

    publish_horovod(machine)
    assert "horovod" in machine.packages(add_horovod(machine, plain))


def test_the_users_own_interpreter_is_not_replaced(machine):
    publish_horovod(machine)
    own = machine.choose(IMAGE, caller_interpreter=machine.caller(tensorflow="2.11.0"))

    assert add_horovod(machine, own) == own
