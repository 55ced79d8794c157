"""Finding, hiding and measuring GPUs, against a stand-in for NVIDIA's driver."""

import subprocess
from types import SimpleNamespace

import pytest

from support.machines import fake_nvidia
from support.machines.machine import Machine
from support.shed import resources
from support.waiting import wait_until
from trainshed.agent.isolation.api import ResourceTotals
from trainshed.agent.monitor.usage import UsageMeter
from trainshed.agent.prepare.gpu_view import gpu_variables, write_smi
from trainshed.model.plans.plan import Gpu
from trainshed.model.settings.config import Config
from trainshed.system.gpus import take_inventory

ON_GPU = {"ResourceConfig": resources(InstanceType="ml.g5.xlarge")}
# A card's number in /dev need not be its number in NVML.
TWO = [{"uuid": "GPU-aa", "minor": 1}, {"uuid": "GPU-ab", "minor": 0}]
DIVIDED = {"uuid": "GPU-c", "minor": 2, "slices": [{"uuid": "MIG-x"}, {"uuid": "MIG-y"}]}
REPORT = """
import ctypes, gate, glob, os, pty
pty.openpty()
print(os.environ["CUDA_VISIBLE_DEVICES"], glob.glob("/dev/nvidia[0-9]"), ctypes.CDLL("libcuda.so.1").cuInit(0))
gate.wait()
"""


@pytest.fixture
def start(tmp_path):
    started = []

    def start(cards, config=""):
        machine = Machine(tmp_path, fake_nvidia.TWO_DEVICES, **fake_nvidia.install(tmp_path, cards))
        started.append(machine.start(config))
        return machine, started[-1]

    yield start
    for shed in started:
        shed.close()


@pytest.fixture
def inventory(monkeypatch):
    def take(cards, visible=None):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        with fake_nvidia.in_this_process(cards):
            return take_inventory(Config())

    return take


def devices_for_cuda(gpus, *, sandboxed):
    return gpu_variables(gpus, None, sandboxed=sandboxed)["CUDA_VISIBLE_DEVICES"]


@pytest.mark.parametrize("warm", [False, True])
def test_a_job_has_only_its_own_gpu_as_number_0_and_cuda_starts_after_a_reboot(start, warm):
    _, shed = start(TWO)

    names = [shed.hold(REPORT, options={"warm": warm}, **fields) for fields in (ON_GPU, ON_GPU, {})]

    assert [shed.printed(name)[0] for name in names] == [
        "0 ['/dev/nvidia1'] 0",
        "0 ['/dev/nvidia0'] 0",
        " [] 0",
    ]
    assert not any("starts cold" in shed.log(name) for name in names)


def test_a_job_fails_when_cuda_does_not_start_and_doctor_says_so(start):
    machine, shed = start(TWO)
    assert machine.doctor()["gpu"]["status"] == "ok"

    (machine.folder / "cuda-is-broken").touch()

    assert "CUDA does not start: cuInit gave error 999" in shed.failure("pass", **ON_GPU)
    assert "nvidia_uvm" in machine.doctor()["gpu"]["cure"]


def test_a_broken_gpu_fails_the_jobs_that_ask_for_one(start):
    _, shed = start([{"lost": True}])

    reason = shed.failure("pass", **ON_GPU)

    assert "GPU 0 cannot be used (GPU is lost)" in reason
    assert "fake_gpus = 0" in reason
    shed.run("pass")


@pytest.mark.parametrize(
    ("kind", "driver", "is_broken"),
    [
        ("0x030200", None, True),
        ("0x030000", "nouveau", True),
        ("0x030000", "vfio-pci", False),
        ("0x060400", None, False),
    ],
)
def test_a_driver_that_does_not_start_is_a_fault_only_with_a_card_of_ours(tmp_path, kind, driver, is_broken):
    card = tmp_path / "pci" / "devices" / "0000:01:00.0"
    card.mkdir(parents=True)
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text(f"{kind}\n")
    if driver:
        (card / "driver").symlink_to(f"../../drivers/{driver}")
    setup = "mount -t tmpfs none /sys; mkdir /sys/bus; ln -s /mnt/pci /sys/bus/pci"
    machine = Machine(tmp_path, setup, **fake_nvidia.install(tmp_path, None))
    ask = "from trainshed.system.gpus import *; print(take_inventory(Config()).is_broken)"

    assert machine.python("-c", ask).strip() == str(is_broken)


def test_one_lost_gpu_leaves_the_others_which_go_by_their_uuids(inventory):
    found = inventory([{"lost": True}, *TWO])

    assert (found.problem, found.is_broken) == ("GPU 0 cannot be used (GPU is lost).", False)
    assert devices_for_cuda(found.gpus, sandboxed=False) == "GPU-aa,GPU-ab"
    assert devices_for_cuda(found.gpus[1:], sandboxed=True) == "0"


def test_under_wsl_a_gpu_keeps_the_machines_number(inventory):
    gpus = inventory([{"uuid": "GPU-a"}, {"uuid": "GPU-b"}]).gpus

    assert devices_for_cuda(gpus[1:], sandboxed=True) == "1"


def test_each_mig_device_is_a_gpu(inventory):
    gpus = inventory([DIVIDED, *TWO]).gpus

    assert [(gpu.index, gpu.uuid) for gpu in gpus] == [
        (0, "MIG-x"),
        (1, "GPU-aa"),
        (2, "GPU-ab"),
        (3, "MIG-y"),
    ]
    assert devices_for_cuda(inventory([DIVIDED], "MIG-y").gpus, sandboxed=True) == "MIG-y"
    assert inventory([{**DIVIDED, "slices": []}]).is_broken


@pytest.mark.parametrize(
    ("visible", "uuids"),
    [
        ("0,-1,1", ["GPU-aa"]),
        ("1,7,0", ["GPU-ab"]),
        ("1, 0", ["GPU-aa", "GPU-ab"]),
        ("GPU-ab", ["GPU-ab"]),
        ("GPU-a,1", []),
        ("", []),
    ],
)
def test_the_services_visible_devices_are_read_as_cuda_reads_them(inventory, visible, uuids):
    found = inventory(TWO, visible)

    assert [gpu.uuid for gpu in found.gpus] == uuids
    assert not found.is_broken


@pytest.mark.parametrize(
    ("arguments", "passed_on"),
    [
        ([], "--id=GPU-b,GPU-c|"),
        (["-i", "0", "-q"], "--id=GPU-b|-q|"),
        (["--query-gpu=a b", "--id=1,GPU-b"], "--id=GPU-c,GPU-b|--query-gpu=a b|"),
        (["--version"], "--version|"),
        (["-h"], "-h|"),
        (["topo", "-m"], "topo|-m|"),
        (["-i", "2"], "No devices were found\n"),
    ],
)
def test_nvidia_smi_counts_the_jobs_own_gpus(tmp_path, arguments, passed_on):
    (tmp_path / "nvidia-smi").write_text('#!/bin/sh\nprintf "%s|" "$@"')
    (tmp_path / "nvidia-smi").chmod(0o755)
    write_smi(tmp_path / "job", [Gpu(1, "GPU-b", "", 0), Gpu(2, "GPU-c", "", 0)], str(tmp_path))

    done = subprocess.run([tmp_path / "job" / "nvidia-smi", *arguments], capture_output=True, text=True)

    assert done.stdout == passed_on


def test_gpu_memory_is_what_the_job_added_even_where_utilization_is_unknown():
    card, reports = {"uuid": "MIG-x", "used": 300}, []
    with fake_nvidia.in_this_process([card]):
        meter = UsageMeter(list, [Gpu(0, "MIG-x", "", 0)])
        card["used"] = 1000
        meter.start(SimpleNamespace(emit=lambda *events, **_: reports.append(events)))
        wait_until(lambda: reports)

        assert meter.finish(ResourceTotals(0, 0)).gpu_memory_bytes == 700


@pytest.mark.parametrize("device", ["/dev/nvidiactl", "/dev/dxg", "/dev/kfd"])
def test_a_package_that_opens_a_gpu_as_it_loads_is_not_kept_warm(tmp_path, device):
    (tmp_path / "packages").mkdir()
    (tmp_path / "packages" / "eager.py").write_text(f"KEPT = open({device!r})")
    machine = Machine(tmp_path, f"{fake_nvidia.TWO_DEVICES}\ntouch {device}")
    load = """if True:
        from trainshed.guest.warm.preload import Preloaded, NotShareable
        try:
            Preloaded(["/mnt/packages"], [], learns=True).load([["eager", "/mnt/packages/eager.py"]], set())
        except NotShareable as unfit:
            print(unfit)
    """

    assert machine.python("-c", load) == "eager\n"
