"""Our stand-ins for sagemaker_training and sagemaker_containers, in real jobs and beside the real packages."""

import json

import pytest

from support.components import python_like_ours
from support.shed import channel, unique
from support.wheels import make_venv, make_wheel

# Each probe prints where the package came from, and then what it answered.
COMMON = """
import json, os, numpy

def outcome(function, *arguments):
    try:
        value = function(*arguments)
    except Exception as error:
        return type(error).__name__
    return repr(value)

arrays = [[1, 2], [[1.5, 2], [3, 4]], numpy.arange(6).reshape(2, 3), ["a,b", 'c"'], numpy.float32([0.5])]
kinds = [content_types.CSV, content_types.JSON, content_types.NPY, "text/html"]
answers = {
    "encoded": [outcome(encoders.encode, array, kind) for array in arrays for kind in kinds],
    "again": [outcome(encoders.decode, encoders.encode(array, kind), kind) for array in arrays for kind in kinds[:3]],
    "csv": [outcome(encoders.csv_to_numpy, *given) for given in [("1,2\\n",), ("a,1",), ("a,1", int), ('"a"b',)]],
    "arguments": mapping.to_cmd_args({"b": None, "lr": 0.1, "map": {"y": 1, "x": "2"}, "list": [1, "a"]}),
    "variables": mapping.to_env_vars({"a": None, "b": [1, {"c": "é"}], "c": "text"}),
    "config": [module.read_hyperparameters(), module.read_resource_config(), module.read_input_data_config()],
    "folders": [module.channel_path("train"), module.code_dir, module.model_dir, module.output_data_dir],
    "command": env.to_cmd_args(),
    "hosts": entry_point._wait_hostname_resolution(),
}
"""
TRAINING = f"""
from sagemaker_training import content_types, encoders, entry_point, environment as module, mapping
env = module.Environment()
{COMMON}
answers |= {{"facts": dict(env), "attributes": {{name: getattr(env, name) for name in env}}}}
answers["exported"] = env.to_env_vars()
print(module.__file__)
print(json.dumps(answers))
"""
CONTAINERS = f"""
import sagemaker_containers
from sagemaker_containers import entry_point
from sagemaker_containers.beta.framework import content_types, encoders, env as module, mapping, worker
from sagemaker_containers.beta.framework import modules, transformer
env = sagemaker_containers.training_env()
{COMMON}
names = ("hosts", "current_host", "hyperparameters", "channel_input_dirs", "model_dir", "num_gpus", "module_dir")
answers["facts"] = {{name: getattr(env, name) for name in names}}
response = worker.Response("1,2", mimetype="text/csv")
answers["response"] = [response.data.decode(), response.mimetype, response.status_code]
print(module.__file__)
print(json.dumps(answers))
"""
# The real package is older than this Python.
FOR_OLD_CODE = "import collections.abc; collections.Mapping = collections.abc.Mapping\n"


def compare(shed, script, real_python):
    """Run the script in one job twice: with the real package, and then with the job's own Python."""
    driver = f"""
        import os, subprocess, sys
        os.environ.update(SAGEMAKER_BASE_DIR="/opt/ml")
        for python in ({real_python!r}, sys.executable):
            subprocess.run([python, "probe.py"], check=True)
    """
    name = shed.run(
        driver,
        {"probe.py": script},
        HyperParameters={"epochs": "3", "note": '"a b"', "plain": "text", "sagemaker_own": "true"},
        InputDataConfig=[channel("train", shed.put(f"{unique()}/a", "data"), ContentType="text/csv")],
    )
    real_file, real, our_file, ours = shed.printed(name)[-4:]
    assert "site-packages" in real_file  # An installed package wins.
    assert "image-packages" in our_file
    assert json.loads(ours) == json.loads(real)


def test_sagemaker_training_answers_as_the_real_one_does(shed):
    compare(shed, TRAINING, python_like_ours("toolkit"))


@pytest.mark.full
def test_sagemaker_containers_answers_as_the_real_one_does(shed):
    compare(shed, FOR_OLD_CODE + CONTAINERS, python_like_ours("containers"))


def test_a_bare_environment_imports_them_and_preflight_agrees(shed, tmp_path):
    script = """
        import sagemaker_containers._env
        import sagemaker_xgboost_container
        from sagemaker_containers.beta.framework import content_types, encoders, env, modules, transformer, worker
        from sagemaker_training import environment
        print(environment.Environment().current_host)
    """
    name = shed.run(script, options={"interpreter": make_venv(tmp_path / "venv"), "check": True})
    assert shed.printed(name) == ["algo-1"]


def test_a_package_from_requirements_wins(shed, tmp_path):
    wheel = make_wheel(tmp_path, "sagemaker-training", "9.0")
    files = {"requirements.txt": f"./{wheel.name}", wheel.name: wheel.read_bytes()}
    name = shed.run("import sagemaker_training; print(sagemaker_training.VERSION)", files)
    assert shed.printed(name)[-1] == "9.0"


def test_a_part_that_we_lack_says_so(shed):
    failure = shed.failure("from sagemaker_training import recordio")
    assert "stand-in for sagemaker_training lacks it. Name sagemaker-training in requirements.txt" in failure
