"""What a job can leave in its folders and print, and what its names can do to a terminal."""

import os
import stat
import subprocess

import pytest

from support.shed import BUCKET, channel, unique
from support.waiting import wait_until
from trainshed.system.files import open_real_file

PLAIN = {"S3OutputPath": f"s3://{BUCKET}/", "CompressionType": "NONE"}
# Sets the window's title, in both spellings, and then turns the text around.
ESCAPES = "\x1b]0;owned\x07\x9d0;owned\x9c\u202e"


@pytest.fixture
def prefix():
    return f"{unique()}/"


def checkpoints(prefix):
    return {"S3Uri": f"s3://{BUCKET}/{prefix}"}


@pytest.fixture
def private(tmp_path):
    (tmp_path / "private").mkdir(mode=0o700)
    (tmp_path / "private" / "secret").write_text("secret")
    return tmp_path / "private"


def test_a_link_in_place_of_the_checkpoints_is_neither_read_nor_unlocked(shed, prefix, private):
    script = f"import os; os.rmdir('/opt/ml/checkpoints'); os.symlink('{private}', '/opt/ml/checkpoints')"

    shed.run(script, CheckpointConfig=checkpoints(prefix))

    assert shed.keys(prefix) == []
    assert stat.S_IMODE(private.stat().st_mode) == 0o700


def test_links_among_checkpoints_and_plain_outputs_are_left_out(shed, prefix, private):
    script = f"""
        import os
        for folder in ("/opt/ml/checkpoints", "/opt/ml/model"):
            os.symlink("{private}", folder + "/folder")
            os.symlink("{private}/secret", folder + "/file")
            open(folder + "/good", "w").write("1")
    """

    name = shed.submit(script, CheckpointConfig=checkpoints(prefix), OutputDataConfig=PLAIN)

    assert "its content was not uploaded" in shed.wait(name)["FailureReason"]
    assert shed.keys(prefix) == shed.keys(f"{name}/output/model/") == ["good"]


@pytest.mark.parametrize("name", ["folder/secret", "file", "pipe"])
def test_a_file_that_was_swapped_after_the_scan_is_not_opened(tmp_path, private, name):
    (tmp_path / "folder").symlink_to(private)
    (tmp_path / "file").symlink_to(private / "secret")
    os.mkfifo(tmp_path / "pipe")

    with pytest.raises(FileNotFoundError):
        open_real_file(tmp_path / name)


def test_links_that_loop_cost_neither_the_model_nor_the_reason(shed, prefix):
    script = """
        import os
        open("/opt/ml/model/good", "w").write("1")
        for path in ("/opt/ml/checkpoints", "/opt/ml/output/data", "/opt/ml/output/failure"):
            os.path.isdir(path) and os.rmdir(path)
            os.symlink(os.path.basename(path), path)
        raise SystemExit(3)
    """

    name = shed.submit(script, CheckpointConfig=checkpoints(prefix))

    assert shed.wait(name)["FailureReason"].startswith("AlgorithmError")
    assert shed.artifact(name) == {"good": b"1"}


@pytest.mark.parametrize(
    ("depth", "compression", "words"),
    [(1500, "GZIP", "paths too long to read"), (300, "NONE", "would be over 1024 bytes")],
)
def test_a_model_with_a_file_that_cannot_be_stored_fails_its_job_and_is_kept(shed, depth, compression, words):
    script = f"""
        import os
        os.chdir("/opt/ml/model")
        for _ in range({depth}):
            os.mkdir("deep")
            os.chdir("deep")
        open("weights", "w").write("1")
    """
    output = {"S3OutputPath": f"s3://{BUCKET}/", "CompressionType": compression}

    reason = shed.failure(script, OutputDataConfig=output)

    assert words in reason
    kept = reason.rpartition("The model is kept in ")[2]
    assert os.listdir(kept) == ["deep"]
    subprocess.run(["rm", "-r", kept], check=True)  # It is too deep for pytest's own clean-up.


def test_folders_of_any_depth_are_cut_off_with_a_notice_and_cleaned_up(shed, prefix):
    script = """
        import os
        for folder in ("/opt/ml/output/data", "/opt/ml/checkpoints"):
            os.chdir(folder)
            open("good", "w").write("1")
            for depth in range(1500):
                os.mkdir("deep")
                os.chdir("deep")
                if depth == 300:
                    open("far", "w").write("2")
    """

    name = shed.run(script, CheckpointConfig=checkpoints(prefix))

    assert list(shed.artifact(name, "output.tar.gz").values()) == [b"1", b"2"]
    assert shed.keys(prefix) == ["good"]
    notices = " ".join(shed.show(name)["Trainshed"]["notices"])
    assert "paths too long to read" in notices
    assert "over 1024 bytes are not synced" in notices
    wait_until(lambda: not list(shed.attempt_folder(name).glob("*/ml")))


def test_a_plain_output_whose_key_is_too_long_is_left_out(shed):
    script = """
        import os
        os.makedirs(folder := "/opt/ml/output/data" + "/deep" * 300)
        open(folder + "/far", "w"), open("/opt/ml/output/data/good", "w")
    """

    name = shed.run(script, OutputDataConfig=PLAIN)

    assert shed.keys(f"{name}/output/data/") == ["good"]
    assert "over 1024 bytes are not uploaded" in shed.log(name)


@pytest.mark.parametrize(
    ("folder", "words"),
    [("model", "is a sparse file of 15,360 GiB"), ("checkpoints", "Insufficient disk space")],
)
def test_a_sparse_file_larger_than_the_disk_is_not_read(shed, prefix, folder, words):
    script = f"open('/opt/ml/{folder}/holes', 'w').truncate(15 << 40)"

    assert words in shed.failure(script, CheckpointConfig=checkpoints(prefix))


def test_floods_of_one_line_of_metric_names_and_of_notices_are_bounded(shed):
    script = """
        print("x" * (3 << 20))
        for number in range(3000):
            print(f"a{number}_loss=0.5 {'b' * 100}{number}_loss=0.5")
        for number in range(80):
            open(b"/opt/ml/model/%d\\xff" % number, "w")
    """

    name = shed.run(script, OutputDataConfig=PLAIN)

    pieces = [len(line) for line in shed.printed(name) if line.startswith("x")]
    assert (sum(pieces), max(pieces) <= 512 << 10) == (3 << 20, True)
    curves = shed.connection.call_api("GET", f"/_trainshed/jobs/{name}/curves")["curves"]
    assert [each["name"] for each in curves if "loss" in each["name"]] == [f"a{n}_loss" for n in range(60)]
    assert len(shed.show(name)["Trainshed"]["notices"]) == 50


def test_no_command_passes_on_an_escape_in_a_name(shed, prefix, tmp_path):
    shed.put(f"{prefix}a{ESCAPES}", "1")
    shed.put(f"{prefix[:-1]}{ESCAPES}", "1")
    script = f"""
        import os
        print("seen=0.5", {ESCAPES!a})
        os.symlink("/" + {ESCAPES!a}, "/opt/ml/model/" + {ESCAPES!a})
        os.symlink("/", b"/opt/ml/model/\\xc2\\x01\\x9d")
        open("/opt/ml/output/failure", "w").write("own " + {ESCAPES!a})
        raise FileNotFoundError(2, "No such file or directory", "/opt/ml/input/data/train/b" + {ESCAPES!a})
    """
    name = shed.submit(
        script,
        {f"m{ESCAPES}.py": ""},
        {"notices": [ESCAPES]},
        HyperParameters={f"h{ESCAPES}": ESCAPES},
        Environment={"E": ESCAPES},
        InputDataConfig=[channel("train", f"s3://{BUCKET}/{prefix[:-1]}", ContentType=ESCAPES)],
        OutputDataConfig={"S3OutputPath": f"s3://{BUCKET}/{ESCAPES}"},
        AlgorithmSpecification={
            "TrainingImage": "trainshed",
            "TrainingInputMode": "File",
            "MetricDefinitions": [{"Name": f"n{ESCAPES}", "Regex": r"seen=(\S+)"}],
        },
    )
    assert "owned" in shed.wait(name)["FailureReason"]

    commands = [["show"], ["show", "--json"], ["why"], ["logs"], ["wait"], ["metrics"], ["get", tmp_path]]
    for command, *arguments in commands:
        done = shed.cli(command, name, *arguments)
        printed = done.stdout + done.stderr
        assert printed
        assert "Traceback (most" not in done.stderr
        assert [line for line in printed.splitlines() if set(line) & set("\x1b\x07\x9c\x9d\u202e")] == [], (
            command
        )
