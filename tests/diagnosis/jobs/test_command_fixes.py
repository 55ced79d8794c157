"""Each test makes a mistake with one of our commands, does what `why` says, and sees the job complete."""

import json
import socket
import sys
from typing import NamedTuple

import pytest

from support import hosting
from support.fixes import edit_files, next_command, write_files
from support.shed import Shed, archive, unique
from support.waiting import wait_until
from support.wheels import make_venv, make_wheel, offline_variables

PARSER = "import argparse\nparser = argparse.ArgumentParser(allow_abbrev=False)\n{}\nparser.parse_args()\n"
READS_ROWS = "import os\nopen(os.environ['SM_CHANNEL_TRAIN'] + '/rows.csv')"
BASH_ONLY = "#!/bin/bash\nnames=(a b)\n"


class Mistake(NamedTuple):
    files: dict
    command: str
    cause: str  # A part of what `why` must say.
    is_quick: bool = False  # It runs by default.


MISTAKES = {
    "script-alone": Mistake(
        {"src/t.py": "import helper", "src/helper.py": ""}, "train src/t.py", "without src/helper.py", True
    ),
    "ignored-file": Mistake(
        {"t.py": "open('conf/a.json')", "conf/a.json": "", ".gitignore": "conf/"},
        "train t.py --source-dir .",
        "ignored by .gitignore",
        True,
    ),
    "module-outside-source": Mistake(
        {"src/t.py": "import lib.a", "lib/a.py": ""}, "train t.py --source-dir src", "lib lies outside"
    ),
    "module-in-subfolder": Mistake(
        {"t.py": "import helper", "lib/helper.py": ""}, "train t.py --source-dir .", "has lib/helper.py"
    ),
    "import-through-the-source-folder": Mistake(
        {"src/t.py": "from src.helper import a", "src/helper.py": "a = 1"},
        "train t.py --source-dir src",
        "no package of that name",
    ),
    "other-imports-through-the-source-folder": Mistake(
        {
            "src/t.py": "import src.a\nfrom src import b\nsrc.a.x + b.x",
            "src/a.py": "x = 1",
            "src/b.py": "x = 1",
        },
        "train t.py --source-dir src",
        "no package of that name",
    ),
    "relative-import": Mistake(
        {"t.py": "from .helper import a\nfrom . import helper", "helper.py": "a = 1"},
        "train t.py --source-dir .",
        "in no package",
    ),
    "read-that-looks-like-a-write": Mistake(
        {
            "t.py": "from shutil import copy as read_csv\nread_csv('d/a.csv', 'b') or x.to_csv()",
            "d/a.csv": "1",
        },
        "train t.py --channel train=d",
        "The file is at",
    ),
    "write-in-a-long-statement": Mistake(
        {"t.py": "if True:\n    print(\n        file=open('out/a.txt', 'w'),\n    )"},
        "train t.py",
        "The script writes in out,",
    ),
    "channel-opened-as-a-file": Mistake(
        {"t.py": "import os\nopen(os.environ['SM_CHANNEL_TRAIN'])", "d/rows.csv": "1"},
        "train t.py --channel train=d",
        "A channel is always a folder",
    ),
    "channel-with-an-archive": Mistake(
        {"t.py": READS_ROWS, "d/all.tar.gz": archive({"rows.csv": "1"})},
        "train t.py --channel train=d",
        "not unpacked",
    ),
    "nothing-at-the-top-of-a-channel": Mistake(
        {"t.py": "import glob\nmax(glob.glob('/opt/ml/input/data/train/*.csv'))", "d/2024/rows.csv": "1"},
        "train t.py --channel train=d",
        "in its subfolder 2024",
    ),
    "variable-of-a-hyperparameter": Mistake(
        {"t.py": "import os\nos.environ['SM_HP_LEARNING_RATE']"},
        "train t.py --hp learning-rate=1",
        "is SM_HP_LEARNING-RATE",
    ),
    "variable-of-no-hyperparameter": Mistake(
        {"t.py": "import os\nos.environ['SM_HP_EPOCHS']"}, "train t.py", "no hyperparameter epochs"
    ),
    "file-above-the-source-folder": Mistake(
        {"src/t.py": "open('../config.yaml')", "config.yaml": ""},
        "train t.py --source-dir src",
        "lies outside",
    ),
    "no-folder-to-write-in": Mistake(
        {"src/t.py": "open('outputs/model.pt', 'w')", "outputs/model.pt": "of a run by hand"},
        "train t.py --source-dir src",
        "The script writes in outputs,",
    ),
    "required-data-folder": Mistake(
        {
            "t.py": PARSER.format("parser.add_argument('--data-dir', required=True)")
            + "open(parser.parse_args().data_dir + '/rows.csv')",
            "d/rows.csv": "1",
        },
        "train t.py --channel train=d",
        "needs an argument",
    ),
    "package-not-required": Mistake({"t.py": "import gadget"}, "train t.py", "no module gadget"),
    "requirements-left-behind": Mistake(
        {"t.py": "import gadget", "requirements.txt": "gadget\n"}, "train t.py", "was not installed"
    ),
    "pin-not-on-the-index": Mistake(
        {"t.py": "import gadget", "requirements.txt": "gadget==1.5\n"}, "train t.py --source-dir .", "is 2.0"
    ),
    "misspelt-hyperparameter": Mistake(
        {"t.py": PARSER.format("parser.add_argument('--batch-size')")},
        "train t.py --hp batch_size=4 --hp colour=red",
        "the script has --batch-size",
        True,
    ),
    "misspelt-required-hyperparameter": Mistake(
        {"t.py": PARSER.format("parser.add_argument('--epochs', required=True)")},
        "train t.py --hp epoch=4",
        "needs an argument",
    ),
    "switch-with-a-value": Mistake(
        {"t.py": PARSER.format("parser.add_argument('--amp', action='store_true')")},
        "train t.py --hp amp=true",
        "a switch takes none",
    ),
    "variable-of-the-shell": Mistake(
        {"t.py": "import os; os.environ['RUN_LABEL']"}, "train t.py", "does not inherit your shell's"
    ),
    "float-for-int": Mistake(
        {"t.py": PARSER.format("parser.add_argument('--steps', type=int)")},
        "train t.py --hp steps=1e3",
        "value of an argument",
    ),
    "wrong-choice": Mistake(
        {"t.py": PARSER.format("parser.add_argument('--optimizer', choices=['sgd', 'adamw'])")},
        "train t.py --hp optimizer=AdamW",
        "value of an argument",
    ),
    "channel-name": Mistake(
        {"t.py": READS_ROWS, "d/rows.csv": "1"}, "train t.py --channel training=d", "SM_CHANNEL_TRAIN", True
    ),
    "channel-name-with-a-dash": Mistake(
        {"t.py": READS_ROWS.replace("TRAIN", "RAW-DATA"), "d/rows.csv": "1"},
        "train t.py --channel raw-date=d",
        "reads SM_CHANNEL_RAW-DATA,",
    ),
    "channel-one-level-up": Mistake(
        {"t.py": READS_ROWS, "d/2024/rows.csv": "1"}, "train t.py --channel train=d", "2024/rows.csv"
    ),
    "file-name": Mistake({"t.py": READS_ROWS, "d/row.csv": "1"}, "train t.py --channel train=d", "row.csv"),
    "relative-path-to-data": Mistake(
        {"t.py": "open('d/rows.csv')", "d/rows.csv": "1"}, "train t.py --channel train=d", "The file is at"
    ),
    "path-on-the-users-machine": Mistake(
        {"t.py": "import sys; open(sys.argv[2])", "rows.csv": "1"},
        "train t.py --hp table={here}/rows.csv",
        "ran in a sandbox",
    ),
    "s3-address-as-path": Mistake(
        {"t.py": "import sys; open(sys.argv[2])"}, "train t.py --hp table={object}", "An S3 address"
    ),
    "batch-too-large": Mistake(
        {
            "t.py": """
            import resource, sys
            resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
            bytes(int(sys.argv[2]) << 20)
            """
        },
        "train t.py --hp batch_size=1024",
        "memory",
    ),
    "network-isolation": Mistake(
        {"t.py": "import socket; socket.create_connection(('127.0.0.1', {port}))"},
        "train t.py --network-isolation",
        "network isolation",
    ),
    "byte-order-mark": Mistake({"t.sh": BASH_ONLY.encode("utf-8-sig")}, "train t.sh", "byte order mark"),
    "utf-16": Mistake({"t.sh": BASH_ONLY.encode("utf-16")}, "train t.sh", "UTF-16"),
    "crlf": Mistake({"t.sh": BASH_ONLY.replace("\n", "\r\n").encode()}, "train t.sh", "CRLF"),
    "capital-suffix": Mistake({"T.PY": "print(1)"}, "train T.PY", "small letters"),
    "processing-script-alone": Mistake(
        {"p.py": "import helper", "helper.py": ""}, "process p.py", "without helper.py"
    ),
    "processing-argument": Mistake(
        {"p.py": PARSER.format("parser.add_argument('--test-size')")},
        "process p.py -- --test_size 1",
        "the script has --test-size",
        True,
    ),
    "processing-with-a-training-variable": Mistake(
        {"p.py": READS_ROWS, "d/rows.csv": "1"}, "process p.py --input train=d", "only training jobs"
    ),
    "processing-output-folder": Mistake(
        {"p.py": "open('/opt/ml/processing/train/rows.csv', 'w')"},
        "process p.py --output train=out",
        "collected from /opt/ml/processing/output/train",
    ),
    "processing-s3-address-as-path": Mistake(
        {"p.py": "import sys; open(sys.argv[1])"}, "process p.py -- {object}", "An S3 address"
    ),
    "processing-input-folder": Mistake(
        {"p.py": "open('/opt/ml/processing/input/rows.csv')", "d/rows.csv": "1"},
        "process p.py --input raw=d",
        "/opt/ml/processing/input/raw/rows.csv",
    ),
}


class User:
    """Someone who types commands in a folder of their own. pip sees only the releases of one package."""

    def __init__(self, shed, tmp_path):
        self.shed = shed
        self.folder = tmp_path / "project"
        self.wheels = tmp_path / "wheels"
        make_wheel(self.wheels, "gadget", "1.0", files={"gadget.py": "def spin(fast): pass"})
        make_wheel(self.wheels, "gadget", "2.0", files={"gadget.py": "def spin(speed): pass"})
        self.variables = {**offline_variables(self.wheels), "VIRTUAL_ENV": sys.prefix}

    def types(self, *words):
        return self.shed.cli(*words, cwd=self.folder, env=self.variables)

    def succeeds(self, words):
        done = self.types(*words)
        assert done.returncode == 0, done.stdout + done.stderr

    def fails_and_asks_why(self, words, subject="last"):
        failed = self.types(*words)
        assert failed.returncode == 1, failed.stdout + failed.stderr
        return json.loads(self.types("why", subject, "--json").stdout)

    def follows(self, why, words):
        print(why["summary"], why["fix"], sep="\n")
        edit_files(why["fix"], self.folder)
        self.succeeds(next_command(why["fix"], words))


@pytest.fixture(scope="module")
def own_shed(_nothing_reaches_aws, tmp_path_factory):
    """A service in which `last` is this file's job."""
    shed = Shed(tmp_path_factory.mktemp("home"), "fake_gpus = 0")
    yield shed
    shed.close()


@pytest.fixture
def user(own_shed, tmp_path):
    return User(own_shed, tmp_path)


pytestmark = pytest.mark.xdist_group("command-fixes")


@pytest.mark.parametrize(
    "mistake",
    [
        pytest.param(mistake, id=name, marks=() if mistake.is_quick else pytest.mark.full)
        for name, mistake in MISTAKES.items()
    ],
)
def test_the_fix_for_a_mistake_works(user, mistake):
    # A port of our own, which only a job with a network can reach.
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
        for name, content in mistake.files.items():
            write_files(
                user.folder, {name: content.replace("{port}", port) if isinstance(content, str) else content}
            )
        words = mistake.command.format(
            here=user.folder, object=user.shed.put(f"{unique()}/a.csv", "1")
        ).split()
        why = user.fails_and_asks_why(words)
        assert mistake.cause in why["summary"]
        user.follows(why, words)


@pytest.mark.full
def test_a_tuning_job_is_explained_by_its_trial_and_told_to_change_its_range(user):
    write_files(
        user.folder, {"t.py": PARSER.format("parser.add_argument('--step-size')") + "print('loss=1')"}
    )
    words = ["tune", "t.py", "--range", "step_size=1,2", "--minimize", "loss", "--trials", "1"]
    name = unique()
    user.follows(user.fails_and_asks_why([*words, "--name", name], name), words)


@pytest.mark.full
def test_a_channel_that_has_lost_a_file_is_pointed_back_at_the_data_that_worked(user):
    write_files(user.folder, {"t.py": READS_ROWS, "old/rows.csv": "1", "new/other.bin": "1"})
    user.succeeds(["train", "t.py", "--channel", "train=old"])
    why = user.fails_and_asks_why(["train", "t.py", "--channel", "train=new"])
    assert why["fix"].endswith(" --channel train=old`.")
    user.follows(why, [])


@pytest.mark.full
def test_a_channel_with_more_files_than_are_listed_is_not_narrowed_to_the_first_ones(user):
    pictures = {f"d/{animal}/{number}.png": "" for animal in ("cat", "dog") for number in range(100)}
    script = "import glob\nmax(glob.glob('/opt/ml/input/data/train/*.png'))"
    write_files(user.folder, {"t.py": script, **pictures})
    assert "--channel" not in user.fails_and_asks_why(["train", "t.py", "--channel", "train=d"])["fix"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("script", "flags", "fix"),
    [
        ("import utils", [], "Put your utils.py, or your folder utils, in the script's folder."),
        (
            "import subprocess; subprocess.run(['no-such-tool'])",
            [],
            "Install no-such-tool on the service's machine",
        ),
        (
            "raise RuntimeError('No CUDA GPUs are available')",
            ["--instance-type", "ml.g5.xlarge"],
            "Choose the device with torch.cuda.is_available(), or use a machine that has a GPU.",
        ),
    ],
)
def test_what_only_the_user_can_supply_is_named(user, script, flags, fix):
    write_files(user.folder, {"t.py": script})
    assert user.fails_and_asks_why(["train", "t.py", *flags])["fix"].startswith(fix)


@pytest.mark.full
def test_a_package_that_has_moved_on_is_pinned_to_the_version_that_worked(user):
    script = "from gadget import spin\nspin(fast=True)"
    write_files(user.folder, {"t.py": script, "requirements.txt": "gadget<2\n"})
    words = ["train", "t.py", "--source-dir", "."]
    user.succeeds(words)
    write_files(user.folder, {"requirements.txt": "gadget\n"})
    why = user.fails_and_asks_why(words)
    assert why["kind"] == "version_clash"
    assert {"part": "package", "text": "gadget: 1.0 -> 2.0", "diff": []} in why["comparison"]["changes"]
    user.follows(why, words)


@pytest.mark.full
def test_the_users_own_python_is_blamed_and_not_their_code(new_shed, tmp_path):
    old = make_wheel(tmp_path / "old", "scikit-learn", "1.4.2", files={"sklearn.py": "def fit(old): pass"})
    new = make_wheel(tmp_path / "new", "scikit-learn", "1.8.0", files={"sklearn.py": "def fit(new): pass"})
    user = User(new_shed(), tmp_path)
    user.variables |= {"VIRTUAL_ENV": str(tmp_path / "mine"), "PIP_FIND_LINKS": str(old.parent)}
    make_venv(tmp_path / "mine", new)
    write_files(user.folder, {"t.py": "import sklearn\nsklearn.fit(old=1)"})
    words = ["train", "t.py", "--image", hosting.IMAGE, "--own-python"]
    why = user.fails_and_asks_why(words)
    assert why["kind"] == "version_clash"
    assert "The job has scikit-learn 1.8.0, and the image has 1.4.2." in why["summary"]

    # A mapping stands in for the image's environment, which would take minutes to build.
    mapping = (
        f'[[images]]\npattern = "*scikit-learn*"\ninterpreter = "{make_venv(tmp_path / "image", old)}"\n'
    )
    user.shed = new_shed(mapping)
    user.follows(why, words)


@pytest.mark.full
def test_a_job_that_needs_a_gpu_is_given_an_instance_type_with_one(new_shed, tmp_path):
    user = User(new_shed("fake_gpus = 1"), tmp_path)
    script = (
        "import os\nif os.environ['SM_NUM_GPUS'] == '0': raise RuntimeError('No CUDA GPUs are available')"
    )
    write_files(user.folder, {"t.py": script})
    user.follows(user.fails_and_asks_why(["train", "t.py"]), [])


@pytest.mark.full
def test_a_leak_is_told_from_a_batch_that_is_too_large(own_shed):
    script = """
        import gate, threading, time
        def leak():
            kept = []
            while True:
                kept.append(b"x" * (1 << 19))
                time.sleep(0.1)
        threading.Thread(target=leak, daemon=True).start()
        gate.wait()
        raise MemoryError
    """
    name = own_shed.hold(script, HyperParameters={"batch_size": "8"})
    # A busy machine is sampled less often, so the job goes on until it has enough samples for a trend.
    peaks = set()

    def has_enough_samples():
        peaks.add(own_shed.show(name)["Trainshed"]["usage"]["memory_bytes"])
        return len(peaks - {0}) >= 5

    wait_until(has_enough_samples, timeout_s=200)
    own_shed.release(name)
    why = own_shed.wait(name)["Trainshed"]["diagnosis"]
    assert "Its memory grew steadily" in why["summary"]
    assert "batch_size" not in why["fix"]


@pytest.mark.full
def test_a_job_that_ran_out_of_time_gets_more(user):
    write_files(
        user.folder,
        {"t.py": "import time; time.sleep(5.5)"},
    )
    user.types("train", "t.py", "--max-run", "5")
    user.follows(json.loads(user.types("why", "last", "--json").stdout), [])


class TestServing:
    """The model adds up the two numbers of each row."""

    HANDLER = """
        def model_fn(folder):
            return open(folder + "/{file}").read()

        def transform_fn(model, body, content_type, accept):
            if content_type != "text/csv":
                raise ValueError("Unsupported content type: " + content_type)
            row = (body if isinstance(body, str) else body.decode()).split()[0].split(",")
            if len(row) != 2:
                raise ValueError(f"X has {{len(row)}} features, but Adder is expecting 2 features as input.")
            return str(sum(map(int, row))), "text/csv"
        """
    pytestmark = pytest.mark.full

    def train(self, user, file="weights.bin"):
        name = unique()
        script = "open('/opt/ml/model/weights.bin', 'w').write('1')"
        write_files(
            user.folder, {"t.py": script, "h.py": self.HANDLER.format(file=file), "rows.csv": "1,2\n"}
        )
        user.variables["PYTHONPATH"] = hosting.VARIABLES["PYTHONPATH"]
        user.succeeds(["train", "t.py", "--name", name])
        return [name, "--handler", "h.py", "--env", f"PYTHONPATH={hosting.VARIABLES['PYTHONPATH']}"]

    def test_a_handler_that_opens_the_wrong_file(self, user):
        name = unique()
        words = ["deploy", *self.train(user, "model.pt"), "--name", name]
        why = user.fails_and_asks_why(words, f"endpoint/{name}")
        assert "The model holds: weights.bin." in why["summary"]
        user.follows(why, words)

        write_files(user.folder, {"h.py": self.HANDLER.format(file="other.pt")})
        changes = user.fails_and_asks_why(words, f"endpoint/{name}")["comparison"]["changes"]
        assert [change["text"] for change in changes if change["part"] == "code"] == ["h.py (changed)"]

    def test_a_handler_without_its_package(self, user):
        name = unique()
        words = ["deploy", *self.train(user), "--name", name]
        handler = user.folder / "h.py"
        handler.write_text(f"import gadget\n{handler.read_text()}")
        user.follows(user.fails_and_asks_why(words, f"endpoint/{name}"), words)

    def test_a_transform_whose_rows_have_an_id(self, user):
        job, *flags = self.train(user)
        write_files(user.folder, {"rows.csv": "7,1,2\n"})
        words = ["transform", job, "rows.csv", "out", *flags]
        user.follows(user.fails_and_asks_why(words), words)
        assert (user.folder / "out/rows.csv.out").read_text().strip() == "3"

    def test_a_transform_with_the_wrong_content_type(self, user):
        job, *flags = self.train(user)
        words = ["transform", job, "rows.csv", "out", *flags]
        why = user.fails_and_asks_why([*words, "--content-type", "text/plain"])
        assert "--content-type text/csv" in why["fix"]
        user.follows(why, words)
