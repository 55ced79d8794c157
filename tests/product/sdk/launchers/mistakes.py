"""Ordinary mistakes with either SDK. Each check makes one, does what `why` says, and sees the job complete.

The test has put the tests' own folder on the path, and a wheel of the package `gadget` where pip finds it.
"""

import importlib
import json
import os
import subprocess
import tempfile
from contextlib import suppress
from importlib.metadata import version

import boto3
import checks
from checks import ROLE

from support.fixes import change_settings, edit_files, write_files

IS_V2 = version("sagemaker").startswith("2.")
if IS_V2:
    from sagemaker.processing import FrameworkProcessor, ProcessingInput, ScriptProcessor
    from sagemaker.remote_function import remote
    from sagemaker.sklearn import SKLearn
else:
    from sagemaker.core.processing import FrameworkProcessor, ScriptProcessor
    from sagemaker.core.remote_function import remote
    from sagemaker.core.shapes import ProcessingInput, ProcessingS3Input
    from sagemaker.core.training.configs import Compute, InputData, SourceCode
    from sagemaker.train.model_trainer import ModelTrainer

IMAGE = "683313688378.dkr.ecr.us-east-1.amazonaws.com/sagemaker-scikit-learn:1.2-1-cpu-py3"
ONE_HOST = {"instance_type": "ml.m5.large", "instance_count": 1}
PARSER = "import argparse\nparser = argparse.ArgumentParser()\n{}\nparser.parse_args()\n"
READS_ROWS = "import os\nopen(os.environ['SM_CHANNEL_TRAIN'] + '/rows.csv')"
START = os.getcwd()

s3 = boto3.client("s3")
s3.create_bucket(Bucket="data")
s3.put_object(Bucket="data", Key="all/2024/rows.csv", Body=b"1")


def trainshed(*words):
    command = [os.environ["TRAINSHED_COMMAND"], *words]
    return json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def mend(files, submit, settings, *, says):
    """Call `submit` with the settings, follow the fix for its failure, and call it again."""
    os.chdir(tempfile.mkdtemp(dir=START))
    write_files(".", files)
    with suppress(Exception):  # Each SDK raises an exception of its own.
        submit(settings)
    why = trainshed("why", "last", "--json")
    print("WHY:", why["summary"], "\nFIX:", why["fix"])
    assert why["verdict"] == "cause"
    assert says in f"{why['summary']} {why['fix']}"
    edit_files(why["fix"], ".")
    change_settings(why["fix"], settings)
    submit(settings)
    assert trainshed("why", "last", "--json")["summary"] == "The job succeeded."


def training(hyperparameters=None, channels=None):
    """Return the settings of a job that runs src/train.py."""
    if IS_V2:
        own = {"estimator": {"entry_point": "train.py", "source_dir": "src"}, "fit": channels or {}}
    else:
        code = {"entry_script": "train.py", "source_dir": "src"}
        own = {"SourceCode": code, "ModelTrainer": {}, "input_data_config": channels or {}}
    return {**own, "hyperparameters": hyperparameters or {}}


def train(settings):
    common = {"role": ROLE, "hyperparameters": settings["hyperparameters"]}
    if IS_V2:
        estimator = SKLearn(framework_version="1.2-1", **ONE_HOST, **common, **settings["estimator"])
        return estimator.fit(settings["fit"] or None, logs=False)
    trainer = ModelTrainer(
        training_image=IMAGE,
        source_code=SourceCode(**settings["SourceCode"]),
        compute=Compute(**ONE_HOST),
        **common,
        **settings["ModelTrainer"],
    )
    inputs = [
        InputData(channel_name=name, data_source=uri) for name, uri in settings["input_data_config"].items()
    ]
    return trainer.train(inputs, logs=False)


def process(settings):
    if "source_dir" not in settings["run"]:
        processor = ScriptProcessor(image_uri=IMAGE, command=["python3"], role=ROLE, **ONE_HOST)
    elif IS_V2:
        processor = FrameworkProcessor(SKLearn, "1.2-1", role=ROLE, **ONE_HOST)
    else:
        processor = FrameworkProcessor(image_uri=IMAGE, command=["python3"], role=ROLE, **ONE_HOST)
    # A fix gives an input as Python code.
    classes = {"ProcessingInput": ProcessingInput} | (
        {} if IS_V2 else {"ProcessingS3Input": ProcessingS3Input}
    )
    inputs = [eval(code, classes) for code in settings.get("inputs", [])]
    processor.run(**settings["run"], inputs=inputs, arguments=settings["arguments"], logs=False)


def check_a_script_without_its_folder():
    if not IS_V2:
        return  # ModelTrainer always takes a folder.
    settings = training() | {"estimator": {"entry_point": "src/train.py"}}
    mend({"src/train.py": "import helper", "src/helper.py": ""}, train, settings, says='source_dir="src"')


def check_a_module_outside_the_source_folder():
    mend({"src/train.py": "import lib.a", "lib/a.py": ""}, train, training(), says="lib lies outside")


def check_a_module_in_a_subfolder():
    mend({"src/train.py": "import helper", "src/lib/helper.py": ""}, train, training(), says="PYTHONPATH")


def check_a_package_that_is_not_required():
    mend({"src/train.py": "import gadget"}, train, training(), says="`gadget` to src/requirements.txt")


def check_misspelt_and_unknown_hyperparameters():
    script = PARSER.format("parser.add_argument('--batch-size')")
    settings = training({"batch_size": 4, "colour": "red"})
    mend({"src/train.py": script}, train, settings, says='replace `"batch_size"` with `"batch-size"`')


def check_a_float_for_an_int():
    script = PARSER.format("parser.add_argument('--steps', type=int)")
    mend({"src/train.py": script}, train, training({"steps": 1e3}), says='"steps": "1000"')


def check_a_channel_of_another_name():
    settings = training(channels={"training": "s3://data/all/2024/"})
    mend({"src/train.py": READS_ROWS}, train, settings, says="SM_CHANNEL_TRAIN")


def check_a_channel_one_level_up():
    settings = training(channels={"train": "s3://data/all/"})
    mend({"src/train.py": READS_ROWS}, train, settings, says="s3://data/all/2024/")


def check_an_s3_address_as_a_path():
    settings = training({"table": "s3://data/all/2024/rows.csv"})
    mend({"src/train.py": "import sys; open(sys.argv[2])"}, train, settings, says="An S3 address")


def check_a_processor_that_installs_no_requirements():
    settings = {"run": {"code": "src/prepare.py"}, "arguments": None}
    mend({"src/prepare.py": "import gadget"}, process, settings, says="FrameworkProcessor")


def check_a_misspelt_argument_of_a_processor():
    settings = {"run": {"code": "prepare.py", "source_dir": "src"}, "arguments": ["--test_size", "1"]}
    script = PARSER.format("parser.add_argument('--test-size')")
    mend({"src/prepare.py": script}, process, settings, says="In `arguments`")


def check_an_s3_address_as_a_processors_path():
    settings = {"run": {"code": "prepare.py"}, "arguments": ["s3://data/all/2024/rows.csv"], "inputs": []}
    mend({"prepare.py": "import sys; open(sys.argv[1])"}, process, settings, says="ProcessingInput(")


def call_remotely(settings):
    def use_module(name):
        return importlib.import_module(name).__name__

    remote(use_module, instance_type="ml.m5.large", **settings["decorator"])(settings["module"])


def check_a_remote_function_without_its_folder():
    settings = {"decorator": {}, "module": "mylib"}
    mend({"mylib.py": ""}, call_remotely, settings, says="include_local_workdir=True")


def check_a_remote_function_without_its_package():
    settings = {"decorator": {}, "module": "gadget"}
    mend({}, call_remotely, settings, says='dependencies="requirements.txt"')


checks.serve(globals())
