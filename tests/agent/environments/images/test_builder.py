"""Environments built like an image, from an index of tiny wheels."""

import os
import signal
import socket
import subprocess
import sys
import threading

import pytest

from support.components import missing, program
from support.package_index import PYTHON, SKLEARN, Machine
from support.shed import TRAINSHED
from support.waiting import wait_until
from trainshed.agent.environments.images.cuda import Device, torch_mismatch
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import Gpu

TORCH = f"pytorch-training:2.3-gpu-py3{sys.version_info.minor}"
A10G, H100, B200 = Device("A10G", (8, 6), 12), Device("H100", (9, 0), 12), Device("B200", (10, 0), 13)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def start_build(machine, *before):
    """Start `trainshed build`, with the machine's folder as its home."""
    variables = {"PATH": os.environ["PATH"], "TRAINSHED_HOME": str(machine.folder), **machine.variables}
    return subprocess.Popen(
        [*before, TRAINSHED, "build", SKLEARN],
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_the_image_gets_its_pins_and_the_other_packages_of_its_date(machine):
    machine.publish_image()
    machine.publish("scikit-learn", "1.4.3", "1.5.0")
    machine.publish("numpy", "2.2.0")
    machine.publish("setuptools", "80.9.0", "82.0.1")
    machine.publish("joblib", "1.5", uploaded="2026-01-01")
    machine.publish("joblib", "1.6", uploaded="2026-10-01")

    with machine.serving_index():
        chosen = machine.choose(caller_interpreter=machine.caller(scikit_learn="1.9.1"))

    expected = {"scikit-learn": "1.4.2", "numpy": "2.1.0", "setuptools": "80.9.0", "joblib": "1.5"}
    assert expected.items() <= machine.packages(chosen).items()
    assert chosen.differences == ()


def test_a_pin_gives_way_to_what_the_framework_requires(machine):
    machine.publish_image(without=["scikit-learn"])
    machine.publish("scikit-learn", "1.4.2", requires=["scipy==1.4.1"])
    machine.publish("scipy", "1.4.1")

    chosen = machine.choose()

    assert {"scipy": "1.4.1", "numpy": "2.1.0"}.items() <= machine.packages(chosen).items()
    assert chosen.differences == ("scipy is 1.4.1; the image has 1.15.3.",)


def test_the_date_holds_when_the_framework_requires_more_than_a_pin(machine):
    machine.publish_image(without=["scikit-learn"])
    machine.publish("scikit-learn", "1.4.2", requires=["scipy==1.16.0"])
    machine.publish("scipy", "1.16.0")
    machine.publish("joblib", "1.6", uploaded="2026-10-01")

    with machine.serving_index():
        chosen = machine.choose()

    assert {"scipy": "1.16.0", "joblib": "1.0"}.items() <= machine.packages(chosen).items()


def test_an_index_without_dates_still_gives_the_pins(machine):
    machine.publish_image()
    machine.publish("numpy", "2.2.0")
    machine.publish("joblib", "1.6")
    for wheel in machine.wheels.iterdir():
        project = machine.folder / "simple" / wheel.name.partition("-")[0].replace("_", "-")
        project.mkdir(parents=True, exist_ok=True)
        with open(project / "index.html", "a") as page:
            page.write(f'<a href="{wheel.as_uri()}">{wheel.name}</a>')
    machine.variables = {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": (machine.folder / "simple").as_uri()}

    packages = machine.packages(machine.choose())

    assert (packages["numpy"], packages["joblib"]) == ("2.1.0", "1.6")
    assert any("does not date them" in line for line in machine.said)


def test_a_companion_that_the_index_lacks_is_replaced_or_left_out_and_named(machine):
    machine.publish_image(without=("pandas", "retrying"))
    machine.publish("pandas", "2.0", "2.4.0", "3.0")

    assert machine.choose().differences == (
        "pandas is 2.4.0; the image has 2.3.2.",
        "The image has retrying, which could not be installed.",
    )


def test_no_other_version_of_the_framework_will_do(machine):
    machine.publish_image(without=("scikit-learn",))
    machine.publish("scikit-learn", "1.4.1", "1.5.0")

    with pytest.raises(AttemptFailed, match=r"scikit-learn==1\.4\.2.*--own-python.*own_python = true"):
        machine.choose(caller_interpreter=machine.caller(scikit_learn="1.5.0"))
    with pytest.raises(AttemptFailed, match=r"\[\[images\]\]"):
        machine.choose()


def test_the_nearest_python_stands_in_for_one_that_cannot_be_had(machine):
    machine.publish_image()

    (difference,) = machine.choose("sagemaker-scikit-learn:1.4-2-py399-cpu").differences

    assert difference.endswith("the image has 3.99.")


def test_with_the_index_out_of_reach_the_job_fails_and_keeps_no_partial_environment(machine):
    machine.publish_image(without=("joblib",))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        del machine.variables["PIP_NO_INDEX"]
        machine.variables["PIP_INDEX_URL"] = f"http://127.0.0.1:{closed.getsockname()[1]}/simple"

        with pytest.raises(AttemptFailed, match=r"the package index is out of reach.*--own-python"):
            machine.choose(caller_interpreter=sys.executable, strict=True)

    assert not list(machine.cache.glob("environments/*/build-*"))


def test_large_downloads_are_announced(machine):
    machine.publish_image()
    machine.publish("scikit-learn", "1.4.2", files={"sklearn.py": "#" * (21 << 20)})

    with machine.serving_index():
        machine.choose()

    assert "Downloading scikit-learn (21 MiB)." in machine.said


def test_a_waiting_build_takes_over_from_one_that_ctrl_c_ended(machine):
    machine.publish_image()
    reached, release = threading.Event(), threading.Event()
    machine.before_download = lambda name: (reached.set(), release.wait(120))
    with machine.serving_index():
        first = start_build(machine)
        wait_until(reached.is_set)
        others = [start_build(machine), start_build(machine)]
        for other in others:
            assert other.stdout.readline().startswith("Waiting for the environment")

        first.send_signal(signal.SIGINT)

        assert first.wait() == 130
        release.set()
        printed = "".join(other.communicate()[0] for other in others)

    assert [other.returncode for other in others] == [0, 0]
    assert printed.count("Building an environment") == 1
    assert len(list(machine.cache.glob("environments/*/build-*"))) == 1
    assert f"Python {PYTHON}" in machine.choose(may_build=False).description


def test_a_build_that_fills_the_disk_says_so_and_leaves_no_environment(machine):
    machine.publish_image()
    machine.publish("scikit-learn", "1.4.2", files={"sklearn.py": "#" * (3 << 20)})
    unshare = [program("unshare"), "--user", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode:
        missing("The right to make namespaces")
    environments = machine.cache / "environments"
    environments.mkdir(parents=True)
    script = 'mount -t tmpfs -o size=2m tmpfs "$0" && "$@"; echo "exit $?"; ls "$0"/*'

    printed = start_build(machine, *unshare, "sh", "-c", script, environments).communicate()[0]

    assert "No space left on device" in printed
    assert "trainshed gc" in printed
    assert printed.split()[-4:] == ["exit", "2", "building", "in-use"]


def test_building_an_unknown_image_is_refused():
    done = subprocess.run([TRAINSHED, "build", "pytorch:2.3"], capture_output=True, text=True)

    assert done.returncode == 2
    assert "'pytorch:2.3' is not known" in done.stderr


def test_a_gpu_that_is_too_new_fails_the_job_before_and_after_a_build(machine, monkeypatch):
    monkeypatch.setattr(
        "trainshed.agent.environments.choose.describe_devices", lambda gpus: [B200] * len(gpus)
    )
    machine.publish_image(TORCH)
    machine.publish("torch", "2.3.0", requires=["nvidia-cuda-runtime-cu12"])
    machine.publish("nvidia-cuda-runtime-cu12", "12.1.105")
    fields = {"gpus": [Gpu(0, "GPU-0", "B200", 1)], "caller_interpreter": machine.caller()}
    complaint = r"CUDA 12\.1, and the B200 is too new.*--own-python"

    with pytest.raises(AttemptFailed, match=complaint):
        machine.choose(TORCH, **fields)
    assert not any(line.startswith("Installing") for line in machine.said)
    machine.choose(TORCH)
    with pytest.raises(AttemptFailed, match=complaint):
        machine.choose(TORCH, **fields)


@pytest.mark.parametrize(
    ("versions", "device", "complaint"),
    [
        ({"torch": "1.12.1"}, A10G, "it needs CUDA 11.0"),
        ({"torch": "1.12.1+cu113"}, A10G, None),
        ({"torch": "1.13.1", "nvidia-cuda-runtime-cu11": "11.7.99"}, H100, "it needs CUDA 11.8"),
        ({"torch": "2.1.0", "nvidia-cuda-runtime-cu12": "12.1.105"}, H100, None),
        ({"torch": "2.11.0", "nvidia-cuda-runtime": "13.0.96"}, H100, "it stops at CUDA 12"),
        ({"torch": "2.11.0", "nvidia-cuda-runtime": "13.0.96"}, B200, None),
    ],
)
def test_which_gpus_a_torch_can_use(versions, device, complaint):
    mismatch = torch_mismatch(versions, [device])

    assert (mismatch and mismatch.rpartition(": ")[2]) == complaint


def test_an_older_tensorflow_gpu_image_finds_nvidias_wheels(machine):
    image = f"tensorflow-training:2.13-gpu-py3{sys.version_info.minor}"
    machine.publish_image(image)
    machine.publish("tensorflow", "2.13.0", files={"tensorflow/__init__.py": ""})
    machine.publish("nvidia-cuda-nvcc-cu11", "11.8.89", files={"nvidia/cuda_nvcc/bin/ptxas": ""})
    machine.publish("nvidia-cudnn-cu11", "8.6.0.163", files={"nvidia/cudnn/lib/libcudnn.so.8": "cudnn"})
    script = (
        "import os, tensorflow;"
        "print(open(tensorflow.__path__[0] + '/libcudnn.so.8').read(), os.environ['XLA_FLAGS'])"
    )

    printed = subprocess.check_output([machine.choose(image).interpreter, "-c", script], text=True, env={})

    assert printed.startswith("cudnn --xla_gpu_cuda_data_dir=/")
