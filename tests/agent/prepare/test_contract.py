"""What a job sees, and how it is started."""

import json
import sys

import pytest

from support.shed import BUCKET, channel, entrypoint, phases, unique
from trainshed.model.data.locations import S3Location

REPORT = """
import json, os, socket, sys
print(json.dumps({
    "argv": sys.argv, "cwd": os.getcwd(), "variables": dict(os.environ),
    "host": [socket.gethostname(), socket.gethostbyname("algo-1")],
    "config": {name: json.load(open("/opt/ml/input/config/" + name)) for name in os.listdir("/opt/ml/input/config")},
}))
"""


def test_a_script_sees_the_layout_variables_and_arguments_of_sagemaker(shed):
    uri = shed.put(f"{unique()}/a.csv", "1")
    name = shed.run(
        REPORT,
        HyperParameters={"epochs": "3", "note": '"a b $HOME"', "layers": "[1, 2]"},
        Environment={"TWO_LINES": "a\nb"},
        InputDataConfig=[channel("train", uri, ContentType="text/csv")],
    )

    seen = json.loads(shed.printed(name)[0])
    variables = seen["variables"]
    assert seen["argv"] == ["train.py", "--epochs", "3", "--layers", "[1, 2]", "--note", "a b $HOME"]
    assert seen["cwd"] == "/opt/ml/code"
    assert seen["host"] == ["algo-1", "127.0.0.1"]
    assert seen["config"]["inputdataconfig.json"]["train"]["ContentType"] == "text/csv"
    assert seen["config"]["resourceconfig.json"]["hosts"] == ["algo-1"]
    assert seen["config"]["hyperparameters.json"]["epochs"] == "3"
    assert variables["SM_CHANNEL_TRAIN"] == "/opt/ml/input/data/train"
    assert variables["SM_MODEL_DIR"] == "/opt/ml/model"
    assert variables["SM_NUM_GPUS"] == "0"
    assert variables["TRAINING_JOB_NAME"] == name
    assert variables["TWO_LINES"] == "a\nb"
    assert "TRAINSHED_HOME" not in variables
    assert variables["AWS_ACCESS_KEY_ID"] != shed.connection.access_key_id
    assert phases(shed.show(name)) == ["Starting", "Downloading", "Training", "Uploading", "Completed"]


def test_the_log_opens_with_the_environment_that_was_chosen(shed):
    name = shed.run("pass", options={"interpreter": sys.executable})

    assert f"at {sys.executable}: the caller's interpreter" in shed.log(name).splitlines()[0]


def test_a_shell_script_gets_the_arguments(shed):
    name = shed.run('#!/bin/sh\nprintf "<%s>" "$@"', entry="run.sh", HyperParameters={"text": "a b;c"})

    assert shed.printed(name) == ["<--text><a b;c>"]


def test_only_the_xgboost_image_takes_an_entry_point_without_its_py(shed):
    options = {"interpreter": sys.executable, "own_python": True}
    xgboost = {"TrainingImage": "sagemaker-xgboost:1.7-1", "TrainingInputMode": "File"}
    files = {"train.py": "print('ran')"}

    name = shed.run(None, files, options, entry="train", AlgorithmSpecification=xgboost)

    assert shed.printed(name) == ["ran"]
    assert "train is not in the job's code" in shed.failure(None, files, entry="train")


def test_split_arguments_lets_a_shell_split_them_as_older_toolkits_do(shed):
    script = "import sys; print(sys.argv[1:])"

    name = shed.run(script, HyperParameters={"text": "a b"}, options={"split_arguments": True})

    assert shed.printed(name) == ["['--text', 'a', 'b']"]


def test_code_with_a_setup_py_is_installed_and_run_as_a_module(shed):
    files = {
        "setup.py": "",
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
        "backend.py": """
            import zipfile

            def build_wheel(folder, *_, **__):
                with zipfile.ZipFile(folder + "/made-1-py3-none-any.whl", "w") as wheel:
                    wheel.writestr("made.py", "WORD = 'installed'")
                    wheel.writestr("made-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: made\\nVersion: 1")
                    wheel.writestr("made-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
                    wheel.writestr("made-1.dist-info/RECORD", "")
                return "made-1-py3-none-any.whl"
        """,
    }

    name = shed.run("import made; print(made.WORD, __spec__.name)", files, Environment={"PIP_NO_INDEX": "1"})

    assert shed.printed(name)[-1] == "installed train"
    assert "No module named 'made'" in shed.failure("import made")


def test_a_container_entrypoint_runs_as_given_with_no_toolkit(shed):
    command = entrypoint("/bin/sh", "-c") | {
        "ContainerArguments": ['echo "$0 ${SM_MODEL_DIR:-unset}"', "word"]
    }

    name = shed.run(AlgorithmSpecification=command)

    assert shed.printed(name) == ["word unset"]


def test_a_job_calls_s3_with_plain_boto3_and_its_key_ends_with_it(shed):
    key = unique()
    name = shed.run(f"""
        import boto3, os
        boto3.client("s3").put_object(Bucket="{BUCKET}", Key="{key}", Body=b"from the job")
        print(os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"])
    """)

    assert shed.get(key) == b"from the job"
    spent = type(shed.connection)(shed.endpoint, *shed.printed(name)[0].split(), "us-east-1")
    with pytest.raises(Exception, match="no access key"):
        spent.get_object(S3Location(BUCKET, key))


def test_setup_commands_run_first_and_their_failure_is_named(shed):
    name = shed.run(
        "print(open('/tmp/made').read())", options={"setup_commands": ["printf ready > /tmp/made"]}
    )

    assert shed.printed(name) == ["ready"]
    assert "SetupCommandError" in shed.failure("pass", options={"setup_commands": ["false", "true"]})


@pytest.mark.parametrize(
    ("script", "lines"),
    [
        ("import sys; sys.stdout.write('no newline')", ["no newline"]),
        ("import os; os.write(1, b'a\\xff\\x00b\\n')", ["a\ufffd\x00b"]),
        ("import sys; print('10%\\r20%\\r30%', file=sys.stderr); print('next')", ["10%\r20%\r30%", "next"]),
        ("import os; os.close(1); os.close(2)", []),
        ("import sys; print(repr(sys.stdin.read()))", ["''"]),
    ],
)
def test_odd_output_arrives_as_it_was_written(shed, script, lines):
    assert shed.printed(shed.run(script)) == lines


def test_a_flood_of_lines_and_one_endless_line_lose_nothing(shed):
    name = shed.run("""
        import sys
        sys.stdout.write("".join(f"{n}\\n" for n in range(300_000)))
        sys.stdout.write("x" * 3_000_000)
    """)

    lines = shed.printed(name)
    assert lines[:300_000] == [str(n) for n in range(300_000)]
    assert "".join(lines[300_000:]) == "x" * 3_000_000
