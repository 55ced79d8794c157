import json
import os
import random
import subprocess
from pathlib import Path

import pytest

from trainshed.model.errors import TrainshedError
from trainshed.model.plans.plan import ToolkitConfig
from trainshed.model.plans.script_launch import script_launch
from trainshed.model.plans.toolkit import script_settings, toolkit_variables, user_arguments

TOOLKIT_PYTHON = Path(__file__).parents[3] / ".envs/toolkit/bin/python"
PYTORCH = "pytorch-training:2.3-cpu-py311"
# The toolkit reads its files anew for each Environment, so one process can answer every case.
ORACLE = """
import json, os, sys
from sagemaker_training import environment, errors, process
environment.num_gpus = lambda: 0
clean, answers = dict(os.environ), []
for case in json.load(sys.stdin):
    os.environ.clear()
    os.environ.update(clean)
    for name, text in case["files"].items():
        with open(os.path.join(environment.input_config_dir, name), "w") as file:
            file.write(text)
    setup = os.path.join(environment.code_dir, "setup.py")
    open(setup, "w").close()
    if not case["has_setup_py"]:
        os.remove(setup)
    job = environment.Environment()
    variables = {**job.to_env_vars(), **{k: v for k, v in os.environ.items() if k not in clean}}
    try:
        argv = process.ProcessRunner(job.user_entry_point, job.to_cmd_args(), {}, 1)._create_command()
        argv[0] = argv[0].replace(sys.executable, "python")
    except errors.ClientError:
        argv = None
    answers.append({"variables": variables, "argv": argv})
json.dump(answers, sys.stdout)
"""
NAMES = ["lr", "LR", "x", "batch-size", "a.b", "Zeta", "é", "two words", "", "_tuning_objective_metric"]
NAMES += ["sagemaker_mpi_enabled", "sagemaker_region", "sagemaker_other", "sagemaker_submit_directory"]
RAW = [
    "True",
    "true",
    "null",
    "",
    "1e-5",
    "1.10",
    "007",
    "NaN",
    "-0",
    "a b",
    "$HOME",
    "f(x)",
    "it's",
    " 1 ",
    "{",
]
ENTRY_POINTS = ["train.py", "pkg/train.py", "run.sh", "run", "a.py.py", ".hidden.py", "c++.py"] * 3
ENTRY_POINTS += [
    "-m.py",
    "+a.py",
    "/abs.py",
    "./train.py",
    "a/../b.py",
    "a//b.py",
    "my file.py",
    "é.py",
    "a/",
]


def generated_value(rng, depth=0):
    kinds = [rng.choice(RAW), rng.randint(-9, 10**20), rng.random() * 10 ** rng.randint(-9, 20), None, False]
    kinds.append("".join(rng.choices("a \n\"'\\$é😀,=", k=rng.randint(0, 6))))
    if depth < 2:
        kinds.append([generated_value(rng, depth + 1) for _ in range(rng.randint(0, 3))])
        kinds.append({name: generated_value(rng, depth + 1) for name in rng.sample(NAMES, rng.randint(0, 3))})
    return rng.choice(kinds)


def config_files(hyperparameters, hosts=("algo-1",), current="algo-1", channels=(), **resources):
    return {
        "hyperparameters.json": json.dumps(hyperparameters),
        "inputdataconfig.json": json.dumps({name: {"TrainingInputMode": "File"} for name in channels}),
        "resourceconfig.json": json.dumps({"current_host": current, "hosts": hosts, **resources}),
    }


def generated_case(rng):
    hyperparameters = {
        name: rng.choice([rng.choice(RAW), json.dumps(generated_value(rng))])
        for name in rng.sample(NAMES, rng.randint(0, len(NAMES)))
    }
    hyperparameters["sagemaker_program"] = rng.choice([str, json.dumps])(rng.choice(ENTRY_POINTS))
    for name, text in [("sagemaker_region", '"eu-west-1"'), ("sagemaker_job_name", '"named"')]:
        hyperparameters.pop(name, None)
        hyperparameters |= rng.choice([{}, {name: text}])
    hosts = sorted(f"algo-{number}" for number in range(1, rng.choice([2, 3, 12])))
    one = [{"instance_group_name": "homogeneousCluster", "instance_type": "ml.m5.large", "hosts": hosts}]
    two = [{"instance_group_name": "a", "hosts": hosts[:1]}, {"instance_group_name": "b", "hosts": hosts[1:]}]
    resources = rng.choice(
        [
            {},
            {"instance_groups": one, "current_instance_type": "ml.m5.large", "topology": None},
            {
                "instance_groups": two,
                "current_group_name": "b",
                "network_interface_name": "lo",
                "topology": [1],
            },
        ]
    )
    channels = rng.sample(["train", "my-ch", "Test"], rng.randint(0, 3))
    files = config_files(hyperparameters, hosts, rng.choice(hosts), channels, **resources)
    return {"files": files, "has_setup_py": rng.random() < 0.3}


def variables_for(files, **overrides):
    given = {"image": "mine", "job_name": "job", "region": "us-east-1", "entry_point": "train.py"}
    given |= {"base": "/opt/ml", "cpus": os.cpu_count(), "gpus": 0, "master_port": 7777}
    config = ToolkitConfig(
        hyperparameters=json.loads(files["hyperparameters.json"]),
        input_data_config=json.loads(files["inputdataconfig.json"]),
        resource_config=json.loads(files["resourceconfig.json"]),
    )
    return toolkit_variables(config, **given | overrides)


def test_variables_and_commands_are_those_of_the_real_toolkit(tmp_path):
    if not TOOLKIT_PYTHON.exists() and not os.environ.get("CI"):
        pytest.skip("`make test` builds the toolkit's environment")
    rng = random.Random(514)
    cases = [generated_case(rng) for _ in range(150)]
    (tmp_path / "input/config").mkdir(parents=True)
    variables = {"SAGEMAKER_BASE_DIR": str(tmp_path), "TRAINING_JOB_NAME": "job", "HOME": str(tmp_path)}
    variables |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true", "PATH": os.defpath}
    output = subprocess.check_output(
        [TOOLKIT_PYTHON, "-c", ORACLE], input=json.dumps(cases).encode(), env=variables
    )

    answers = json.loads(output)
    for case, answer in zip(cases, answers, strict=True):
        hyperparameters = json.loads(case["files"]["hyperparameters.json"])
        entry_point, _ = script_settings(hyperparameters, {})
        try:
            arguments = user_arguments(hyperparameters)
            launch = script_launch(
                entry_point, arguments, has_setup_py=case["has_setup_py"], split_arguments=False
            )
            argv = list(launch.argv)
        except TrainshedError:
            argv = None
        assert argv == answer["argv"]
        assert (
            variables_for(case["files"], entry_point=entry_point, base=str(tmp_path)) == answer["variables"]
        )
    assert 20 < sum(answer["argv"] is None for answer in answers) < 75


@pytest.mark.parametrize(
    ("hyperparameters", "environment", "expected"),
    [
        ({"epochs": "1"}, {}, None),
        ({"sagemaker_program": '"a.py"', "sagemaker_submit_directory": "s3://b/k"}, {}, ("a.py", "s3://b/k")),
        ({"sagemaker_program": "a.py"}, {"SAGEMAKER_PROGRAM": "b.py"}, ("b.py", None)),
        ({}, {"SAGEMAKER_PROGRAM": "b.py", "SAGEMAKER_SUBMIT_DIRECTORY": "/code"}, ("b.py", "/code")),
    ],
)
def test_script_mode_is_read_from_hyperparameters_or_variables(hyperparameters, environment, expected):
    assert script_settings(hyperparameters, environment) == expected


@pytest.mark.parametrize(
    ("entry_point", "has_setup_py", "requirements", "package", "execute_bit"),
    [
        ("run.sh", True, False, False, True),
        ("train.py", True, True, True, False),
        ("train", True, True, True, False),
        ("train.py", False, True, False, False),
        ("train", False, False, False, True),
    ],
)
def test_the_kind_of_entry_point_decides_what_is_installed(
    entry_point, has_setup_py, requirements, package, execute_bit
):
    launch = script_launch(entry_point, [], has_setup_py=has_setup_py, split_arguments=False)

    assert (launch.installs_requirements, launch.installs_package) == (requirements, package)
    assert launch.needs_execute_bit == execute_bit


def test_split_arguments_are_parsed_by_a_shell(tmp_path):
    (tmp_path / "show").write_text("#!/bin/sh\nprintf '<%s>' \"$@\"\n")
    (tmp_path / "show").chmod(0o755)
    arguments = user_arguments({"flag": "", "sizes": "1 2"})

    launch = script_launch("show", arguments, has_setup_py=False, split_arguments=True)

    assert subprocess.check_output(launch.argv, cwd=tmp_path) == b"<--flag><--sizes><1><2>"


def test_pytorch_images_name_the_master():
    files = config_files({}, ["algo-1", "algo-2"], "algo-2")

    variables = variables_for(files, image=PYTORCH, master_port=4242)

    assert (variables["MASTER_ADDR"], variables["MASTER_PORT"]) == ("algo-1", "4242")
    assert variables["SM_FRAMEWORK_MODULE"] == "sagemaker_pytorch_container.training:main"
    assert "MASTER_ADDR" not in variables_for(files, image="sagemaker-xgboost:1.7-1")


@pytest.mark.parametrize("hyperparameters", [{"a=b": "1"}, {"a": '"\\u0000"'}, {"a": '"\\ud800"'}])
def test_a_hyperparameter_that_no_variable_can_hold_is_named(hyperparameters):
    with pytest.raises(TrainshedError, match="SM_HP_A"):
        variables_for(config_files(hyperparameters))


@pytest.mark.parametrize("depth", [200, 1200])
def test_a_very_deep_value_stays_text(depth):
    text = "[ " * depth + "]" * depth

    assert variables_for(config_files({"deep": text}))["SM_HP_DEEP"] == text
