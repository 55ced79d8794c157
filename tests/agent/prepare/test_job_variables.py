"""The variables that depend on the machine or on the request, and the notices that go with a framework."""

import json
import socket
import sys

import pytest

from support.shed import resources
from support.wheels import make_venv, make_wheel
from trainshed.agent.prepare.network.loopback import with_own_loopback
from trainshed.model.plans.plan import HostPlan, Network, ToolkitConfig
from trainshed.system.workspace import Workspace

REGISTRY = "763104351884.dkr.ecr.us-east-1.amazonaws.com"
PYTORCH = {"TrainingImage": f"{REGISTRY}/pytorch-training:2.1.0-cpu-py310", "TrainingInputMode": "File"}
MXNET = {"TrainingImage": f"{REGISTRY}/mxnet-training:1.9.0-cpu-py38", "TrainingInputMode": "File"}
ANY_IMAGE = f'[[images]]\npattern = "*"\ninterpreter = "{sys.executable}"\n'


@pytest.fixture(scope="module")
def mapped(shed, tmp_path_factory):
    """Jobs are plain processes, and every image is this Python."""
    service = type(shed)(tmp_path_factory.mktemp("home"), f'isolation = "process"\n{ANY_IMAGE}')
    yield service
    service.close()


def test_hyperparameters_too_long_for_a_variable_fail_the_job(shed):
    values = {f"p{number}": "x" * 2400 for number in range(60)}
    failure = shed.failure("print('ran')", HyperParameters=values)
    assert "SM_HPS" in failure
    assert "longer than Linux allows" in failure


def test_a_plain_process_can_resolve_master_addr(mapped):
    script = "import os, socket; print(socket.gethostbyname(os.environ['MASTER_ADDR']))"
    assert mapped.printed(mapped.run(script, AlgorithmSpecification=PYTORCH)) == ["127.0.0.1"]


@pytest.mark.parametrize(("strict", "printed"), [(False, "0 INFO lo"), (True, "1 WARN lo")])
def test_the_requests_nccl_settings_win_unless_the_job_is_strict(mapped, strict, printed):
    name = mapped.run(
        "import os; print(*(os.environ[f'NCCL_{n}'] for n in ('IB_DISABLE', 'DEBUG', 'SOCKET_IFNAME')))",
        options={"strict": strict},
        AlgorithmSpecification=PYTORCH,
        Environment={"NCCL_IB_DISABLE": "0", "NCCL_DEBUG": "INFO"},
    )
    assert mapped.printed(name) == [printed]
    assert ("overwrites the job's own NCCL_DEBUG, NCCL_IB_DISABLE" in mapped.log(name)) == strict


def test_mxnets_parameter_server_is_refused_by_name(mapped):
    settings = {"sagemaker_parameter_server_enabled": "true"}
    failure = mapped.failure("", AlgorithmSpecification=MXNET, HyperParameters=settings)
    assert "MXNet's parameter servers are not supported" in failure


def test_a_gpu_job_with_a_cpu_build_is_told_so(new_shed, tmp_path):
    python = make_venv(tmp_path / "venv", make_wheel(tmp_path, "torch", "2.1.0+cpu"))
    shed = new_shed("fake_gpus = 1")
    name = shed.run(
        "", options={"interpreter": python}, ResourceConfig=resources(InstanceType="ml.g5.xlarge")
    )
    assert any(
        "torch 2.1.0+cpu is a CPU-only build" in text for text in shed.show(name)["Trainshed"]["notices"]
    )


def test_the_loopback_interface_has_its_macos_name_there(monkeypatch, tmp_path):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo0"), (2, "en0")])
    workspace = Workspace(tmp_path / "jobs" / "1.1" / "algo-1")
    (workspace.ml / "input" / "config").mkdir(parents=True)
    given = {
        "network": Network(),
        "toolkit": ToolkitConfig(
            hyperparameters={}, input_data_config={}, resource_config={"network_interface_name": "lo"}
        ),
    }

    plan = with_own_loopback(HostPlan(**dict.fromkeys(HostPlan.__struct_fields__) | given), workspace)

    written = (workspace.ml / "input" / "config" / "resourceconfig.json").read_text()
    assert plan.network.interface == json.loads(written)["network_interface_name"] == "lo0"
    assert plan.toolkit.resource_config == json.loads(written)
