"""Each check on code that fails, and on its nearest neighbours that do not."""

import os
import subprocess
import sys
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.diagnosis.preflight.checker import check
from trainshed.diagnosis.preflight.facts import PreflightJob


class Texts:
    def __init__(self, files):
        self.files = {
            name: textwrap.dedent(text).encode() if isinstance(text, str) else text
            for name, text in files.items()
        }
        self.bytes_read = 0

    def is_file(self, path):
        return path in self.files

    def is_folder(self, path):
        return any(name.startswith(f"{path}/") for name in self.files)

    def read(self, path, max_bytes):
        text = self.files[path][:max_bytes] if path in self.files else None
        self.bytes_read += len(text or b"")
        return text

    def names(self, folder):
        start = f"{folder}/" if folder else ""
        return {name.removeprefix(start).partition("/")[0] for name in self.files if name.startswith(start)}


class WithNumpy:
    version = sys.version_info[:2]

    def satisfies(self, requirement):
        return requirement == "numpy"

    def lacks(self, module):
        return module != "numpy" and module not in sys.stdlib_module_names

    def refuses(self, source):
        return False


def report(script, files=None, entry="train.py", **facts):
    facts = {"python": WithNumpy(), "max_code_bytes": 1 << 20, **facts}
    return check(PreflightJob(entry_point=entry, upload=Texts({entry: script, **(files or {})}), **facts))


def said(*arguments, **facts):
    return "\n".join(map(str, report(*arguments, **facts).findings))


@pytest.mark.parametrize(
    ("script", "files", "expected"),
    [
        ("x = 1\nprint 'a'", {}, "(train.py, line 2): Python 3."),
        ("return 1", {}, "'return' outside function"),
        ("import model", {"model.py": "\n\ndef f(:"}, "(model.py, line 3)"),
        ("print(1)".encode("utf-16"), {}, "Save it as UTF-8"),
        (b"x = '\xe9'", {}, "Save it as UTF-8"),
    ],
)
def test_a_syntax_error_is_found(script, files, expected):
    assert expected in said(script, files)


@pytest.mark.parametrize(
    ("script", "files"),
    [
        ("print(1)", {"unused.py": "print 'a'"}),
        (b"\xef\xbb\xbfif 1:\r\n  x = '\\d'\r\n", {}),
        (b"# coding: latin-1\nx = '\xe9'", {}),
        ("try:\n  import old\nexcept SyntaxError:\n  pass", {"old.py": "print 'a'"}),
        ("x = " + "-" * 100_000 + "1", {}),
    ],
    ids=range(5),
)
def test_code_that_python_never_stumbles_on_passes(script, files):
    assert said(script, files) == ""


def test_syntax_is_judged_by_the_jobs_python():
    older, newer = WithNumpy(), WithNumpy()
    older.version, older.refuses, newer.version = (3, 8), lambda source: True, (3, 99)
    assert "Python 3.8 cannot read" in said("match 1:\n  case 1: pass", python=older)
    assert said("future syntax", python=newer) == said("future syntax", python=None) == ""
    assert said("future syntax", python=None, image_python=(3, 99)) == ""
    assert "cannot read" in said("future syntax", python=None, image_python=(3, 8))
    assert "never closed" in said("print(", python=None)


@pytest.mark.parametrize(
    ("script", "files", "expected"),
    [
        ("import numpy, absent", {}, "absent is imported"),
        ("from sklearn.svm import SVC", {}, "Name scikit-learn in a requirements.txt"),
        ("import utils", {}, "upload that folder with --source-dir"),
        ('"""pip install absent"""\nimport absent', {}, "absent is imported"),
        ("def main():\n  import absent\nif __name__ == '__main__':\n  main()", {}, "line 2"),
        ("from lib import io", {"lib/io.py": "from . import b", "lib/b.py": "import absent"}, "lib/b.py"),
        ("import lib\nlib.save()", {"lib.py": "def save():\n  import absent"}, "lib.py, line 2"),
        ("from lib.data import rows", {"lib/__init__.py": ""}, "has lib, but not lib.data"),
    ],
)
def test_a_missing_import_is_found(script, files, expected):
    assert expected in said(script, files)


@pytest.mark.parametrize(
    ("script", "files"),
    [
        ("import os.path, numpy.linalg", {}),
        ("from lib.io import rows", {"lib/io.py": ""}),
        ("import numpy.linalg", {"numpy/notes.txt": ""}),
        ("import fast", {"fast.cpython-311-x86_64-linux-gnu.so": ""}),
        ("try:\n  import absent\nexcept ImportError:\n  pass", {}),
        ("from contextlib import suppress\nwith suppress(ImportError):\n  import absent", {}),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n  import absent", {}),
        ("def model_fn():\n  import absent", {}),
        ("def f(on):\n  if not on:\n    return\n  import absent\nf(False)", {}),
        ("def rows():\n  import absent\n  yield\nrows()", {}),
        ("def f():\n  import absent\nFalse and f()", {}),
        ("import sys\nsys.exit()\nimport absent", {}),
        ("import lib", {"lib.py": "if __name__ == '__main__':\n  import absent"}),
        ("import sys\nsys.path.append('lib')\nimport absent", {}),
        ("import paths, absent", {"paths.py": "from sys import path\npath.append('lib')"}),
        ("import os\nos.system('pip install absent')\nimport absent", {}),
    ],
)
def test_an_import_that_may_work_passes(script, files):
    assert said(script, files) == ""


def test_a_nested_script_imports_from_its_own_folder_and_from_the_top():
    assert said("import near, top", {"src/near.py": "", "top.py": ""}, entry="src/train.py") == ""


@pytest.mark.parametrize(
    "facts",
    [
        {"requirements": ("new",)},
        {"requirements": None},
        {"python": None},
        {"variables": {"PYTHONPATH": "a"}},
    ],
)
def test_an_import_that_something_else_may_supply_is_named_as_unchecked(facts):
    found = report("import os, absent", **facts)
    assert found.findings == []
    assert "The imports of absent:" in found.unchecked[0]


def test_requirements_that_are_installed_already_supply_nothing_new():
    assert "absent is imported" in said("import absent", requirements=("numpy",))


def test_a_module_beside_the_script_is_named_whatever_the_environment():
    script, local = "from utils.common import seed", Texts({"utils/common.py": "", "absent/rows.csv": ""})
    assert "utils/common.py lies beside the script" in said(script, local=local, python=None)
    assert said(script, local.files, local=local) == ""
    assert said("import absent", local=local, python=None) == ""


def parsing(*options, parse="parse_args()", made=""):
    lines = [f"parser.add_argument({option})" for option in options]
    return "\n".join(["import argparse, json", f"parser = argparse.ArgumentParser({made})", *lines, ""]) + (
        f"arguments = parser.{parse}"
    )


def pairs(text):
    return tuple(tuple(word.split("=", 1)) for word in text.split(";") if word)


def is_rejected(script, arguments, tmp_path):
    (tmp_path / "train.py").write_text(script)
    argv = [sys.executable, "-S", tmp_path / "train.py", *(word for pair in arguments for word in pair)]
    return subprocess.run(argv, capture_output=True, env={**os.environ, "PYTHONPATH": ""}).returncode == 2


MADE_BY_A_FUNCTION = """
from argparse import ArgumentParser as Parser
def make():
    made = Parser()
    group = made.add_argument_group("data")
    group.add_argument("--size", type=int)
    return made
def main():
    arguments = make().parse_args()
if __name__ == "__main__":
    main()
"""


@pytest.mark.parametrize(
    ("script", "given", "expected"),
    [
        (parsing("'--batch-size'"), "--batch_size=1", "Name the hyperparameter batch-size"),
        (parsing("'--epochs'"), "--model_dir=s3://b/m", "TensorFlow estimators add it"),
        (parsing("'--model-dir'"), "--model_dir=s3://b/m", "TensorFlow estimators add it"),
        (parsing("'--k'"), "-k=3", "Give the option a longer name"),
        (parsing("'--fast', action='store_true'"), "--fast=True", "is a switch"),
        (parsing("'--fast', action=argparse.BooleanOptionalAction"), "--fast=True", "is a switch"),
        (parsing("'--n_a'", "'--n_b'"), "--n_=1", "ambiguous"),
        (parsing("'--epochs'", made="allow_abbrev=False"), "--epoch=1", "Name the hyperparameter epochs"),
        (parsing("'--steps', type=int"), "--steps=100.0", "type=int"),
        (parsing("'--steps', type=int"), "--steps=", "type=int"),
        (parsing("'--sizes', type=int, nargs='+'"), "--sizes=[1, 2]", "several words"),
        (parsing("'--names', type=json.loads"), "--names=['a']", "SM_HPS"),
        (parsing("'--loss', choices=['l1', 'l2']"), "--loss=l3", "Choose from 'l1', 'l2'"),
        (parsing("'--extra'"), "--extra=--verbose", "has no value"),
        (parsing("'--data', required=True"), "", "requires --data"),
        (parsing("'data'"), "", "Make it --data"),
        (MADE_BY_A_FUNCTION, "--sise=1", "no such option"),
    ],
    ids=range(17),
)
def test_what_argparse_rejects_is_found(script, given, expected, tmp_path):
    assert expected in said(script, arguments=pairs(given))
    assert is_rejected(script, pairs(given), tmp_path)


@pytest.mark.parametrize(
    ("script", "given", "expected"),
    [
        (parsing("'--freeze', type=bool"), "--freeze=False", "read as True"),
        (parsing("'--fast', action='store_true'", parse="parse_known_args()"), "--fast=False", "switch on"),
        (parsing("'--batch-size'", parse="parse_known_args()"), "--batch_size=1", "silently ignored"),
        (parsing("'--sizes', type=list"), "--sizes=[1, 2]", "split into characters"),
        (parsing("'--names', nargs='+'"), "--names=['a', 'b']", "several words"),
    ],
    ids=range(5),
)
def test_what_argparse_misreads_is_found(script, given, expected, tmp_path):
    assert expected in said(script, arguments=pairs(given))
    assert not is_rejected(script, pairs(given), tmp_path)


def parsing_after(line):
    return parsing("'--a'").replace("arguments =", f"{line}\narguments =")


@pytest.mark.parametrize(
    ("script", "given"),
    [
        (parsing("'--freeze', type=bool"), "--freeze=True"),
        (parsing("'--freeze', type=bool"), "--freeze="),
        (parsing("'--epochs', type=int, required=True"), "--epoch=-3"),
        (parsing("'--rate', type=float"), "--rat=1e-05"),
        (parsing("'-k', type=int, choices=[1, 2]"), "-k=2"),
        (parsing("'--sizes', type=int, nargs='+'"), "--sizes=2"),
        (parsing("'--sizes', type=json.loads"), "--sizes=[1, 2]"),
        (parsing("'--fast', type=lambda text: text == 'True', choices=[True]"), "--fast=True"),
        (parsing("'--fast', action='store_true'", parse="parse_known_args()"), "--fast=True"),
        (parsing("'--model-dir'", parse="parse_known_args()"), "--model_dir=s3://b/m;--other=1"),
        (parsing("'--a'", parse="parse_args([])"), "--b=1"),
        (parsing("'--a'", "'--' + 'b'"), "--b=1"),
        (parsing("'--a'", "'--b', **{}"), "--b=1"),
        (parsing("'data', nargs='?'"), ""),
        (parsing_after("(lambda p: p.add_argument('--b'))(parser)"), "--b=1"),
        (parsing_after("add = parser.add_argument\nadd('--b')"), "--b=1"),
        (parsing_after("import sys; del sys.argv[1:]"), "--b=1"),
        (parsing_after("if 1: parser.add_argument('--b')"), "--b=1"),
        (parsing_after("if 0: parser.add_argument('--b', required=True)"), ""),
        (parsing("'--a'").replace("arguments =", "def unused(): "), "--b=1"),
        (MADE_BY_A_FUNCTION, "--size=1"),
    ],
    ids=range(21),
)
def test_what_argparse_accepts_passes(script, given, tmp_path):
    assert said(script, arguments=pairs(given)) == ""
    assert not is_rejected(script, pairs(given), tmp_path)


def test_a_parser_in_another_module_counts_only_when_it_is_called():
    options = {"options.py": "import argparse\ndef read():\n  argparse.ArgumentParser().parse_args()"}
    assert "options.py, line 3" in said("from options import read\nread()", options, arguments=pairs("--a=1"))
    unsure = report("import options", options, arguments=pairs("--a=1"))
    assert unsure.findings == []
    assert "hyperparameters" in unsure.unchecked[0]


@pytest.mark.parametrize(
    ("script", "channels", "expected"),
    [
        ("import os\nos.environ['SM_CHANNEL_TRAIN']", (), "no inputs at all"),
        ("import os\nif broken: exit(1)\nos.environ['SM_CHANNEL_TRAIN']", (), "no inputs at all"),
        ("from os import environ\nprint(a=environ['SM_CHANNEL_TEST'])", ("train",), "--channel test=PATH"),
        ("import os\nos.getenv('SM_CHANNEL_TRAIN')", ("training",), "Rename the channel training to train"),
        ("import os\nos.environ['SM_CHANNEL_MY_DATA']", ("my-data",), "read SM_CHANNEL_MY-DATA"),
    ],
)
def test_a_missing_channel_is_found(script, channels, expected):
    assert expected in said(script, channels=channels)


@pytest.mark.parametrize(
    "line",
    [
        "os.environ['SM_CHANNEL_TRAINING']",
        "os.environ['SM_CHANNEL_GIVEN']",
        "os.environ.get('SM_CHANNEL_TEST')",
        "os.environ.get('SM_CHANNEL_TRAIN', 'data')",
        "os.getenv('SM_CHANNEL_TRAIN') or os.getenv('SM_CHANNEL_TRAINING')",
        "os.environ['SM_CHANNEL_TEST'] if 'SM_CHANNEL_TEST' in os.environ else None",
        "os.environ.setdefault('SM_CHANNEL_TEST', '.'); os.environ['SM_CHANNEL_TEST']",
        "try: os.environ['SM_CHANNEL_TEST']\nexcept KeyError: pass",
        "if 'SM_CHANNEL_TEST' not in os.environ: exit(0)\nos.environ['SM_CHANNEL_TEST']",
        "def leave():\n  if idle: raise SystemExit()\nleave()\nos.environ['SM_CHANNEL_TEST']",
    ],
)
def test_a_channel_that_exists_or_is_optional_passes(line):
    assert said(f"import os\n{line}", channels=("training",), variables={"SM_CHANNEL_GIVEN": "."}) == ""


def test_an_empty_input_is_found():
    assert "train holds no data" in said("", channels=("train",), empty_channels=("train",))
    assert said("", channels=("train",)) == ""


def test_windows_line_endings_matter_only_to_a_shell():
    windows = b"#!/bin/sh\r\necho a\r\n"
    assert "(run.sh, line 1): The script has Windows" in said(windows, entry="run.sh")
    assert "(bin/prepare.sh" in said("import os\nos.system('./bin/prepare.sh')", {"bin/prepare.sh": windows})
    assert said(windows.replace(b"\r", b""), {"unused.sh": windows}, entry="run.sh") == ""
    assert said(b"# See old.sh\r\nprint(1)\r\n", {"old.sh": windows}) == ""


def test_a_nested_script_cannot_start_as_a_package():
    assert "python -m pkg/train" in said("", entry="pkg/train.py", is_package=True)
    assert said("", is_package=True) == said("", entry="pkg/train.py") == ""


def test_spot_needs_a_place_for_checkpoints_and_code_that_uses_it():
    spot = {"spot": True, "checkpoint_path": "/opt/ml/state"}
    assert "keeps no checkpoints" in said("", spot=True)
    assert "never mention checkpoints" in said("print(1)", **spot)
    assert said("import lib", {"lib.py": "open('/opt/ml/state/last')"}, **spot) == ""
    assert said("", arguments=pairs("--out=/opt/ml/state"), **spot) == ""
    assert said("print(1)") == ""


def test_a_large_upload_is_read_only_up_to_the_limit():
    files = {f"m{n}.py": f"import m{n + 1}\n" + "x = 1\n" * 1000 for n in range(500)}
    upload = Texts({"train.py": "import m0, absent", **files})
    found = check(
        PreflightJob(entry_point="train.py", upload=upload, python=WithNumpy(), max_code_bytes=50_000)
    )
    assert upload.bytes_read < 51_000
    assert found.findings == []
    assert "beyond the limit" in found.unchecked[0]


PIECES = [
    *parsing("'--a', type=int, choices={1}", "'b', nargs=2", "'-c', action=1", "nargs=[]").split("\n"),
    *("import train", "from . import *", "from ... import a", "from a.b import *", "import a.b as os", "f()"),
    *("def f():", "  f()", "  return parser", "class C:", "  import os", "with a as b:", "try:", "finally:"),
    *("os.environ['SM_CHANNEL_A']", "os.getenv(*a)", "a.b.f().parse_args(**k)", "x = {[]: 1}", "\0", "é"),
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("\n".join), st.text(max_size=5))
def test_any_code_gets_findings_that_point_into_it(script, value):
    arguments = (("--a", value), ("-c", value), (f"--{value}", "1"))
    found = report(script.encode(), {"a/b.py": script.encode()}, arguments=arguments, spot=True)
    for finding in found.findings:
        assert finding.file in (None, "train.py", "a/b.py")
        assert 0 <= (finding.line or 0) <= script.count("\n") + 1
