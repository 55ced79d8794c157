"""What a remote function finds in its job: the user's modules, files and packages."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.wheels import make_wheel, offline_variables
from trainshed import RemoteFunctionError, RuntimeEnvironmentError, remote

pytestmark = pytest.mark.usefixtures("service")
EXAMPLES = Path(__file__).parents[3] / "examples"


def test_local_modules_travel_with_what_they_import(python, write):
    write(
        "tasks.py",
        """
        import trainshed
        from project.maths import double

        def offset():
            import function
            return function.OFFSET

        @trainshed.remote
        def work(x):
            return double(x) + offset()
    """,
    )
    write("function.py", "OFFSET = 1")  # The runner has this name too.
    write("project/maths.py", "from .factor import TWO\ndef double(x):\n    return x * TWO + 0\n")
    write("project/factor.py", "TWO = 2")
    write("unrelated.py", "")
    done = python("""
        import os, traceback, tasks, trainshed

        def look():
            from project import factor
            return sorted(name for name in os.listdir() if name != "__pycache__")

        print(tasks.work(20), trainshed.remote(look)())
        try:
            tasks.work(None)
        except TypeError as error:
            print(traceback.extract_tb(error.__traceback__)[-1].line)
    """)
    assert done.stdout.splitlines() == ["41 ['project']", "return x * TWO + 0"]


def test_a_script_s_own_classes_work_with_plain_pickle_and_multiprocessing(python):
    done = python("""
        import multiprocessing, pickle, trainshed

        class Model:
            pass

        def main(x):
            return x * x

        @trainshed.remote(keep_alive_period_in_seconds=5, volume_size=32)
        def work(method):
            with multiprocessing.get_context(method).Pool(1) as pool:
                return pool.map(main, [2, 3]), pickle.dumps(Model())

        for method in ("fork", "spawn"):
            squares, saved = work(method)
            print(squares, isinstance(pickle.loads(saved), Model))
    """)
    assert done.stdout.splitlines() == ["[4, 9] True"] * 2


def test_a_notebook_s_functions_and_classes_work_and_stay_as_they_were(service):
    cells = (
        "import dataclasses, trainshed\n"
        "UNIT = 'm'\n"
        "@dataclasses.dataclass\n"
        "class Length:\n"
        "    value: int\n"
        "    def show(self): return f'{self.value} {UNIT}'\n"
        "\n"
        "longer = trainshed.remote(lambda length: Length(length.value + 1))(Length(1))\n"
        "UNIT = 'km'\n"
        "print(longer == Length(2), longer.show())\n"
    )
    done = subprocess.run(
        [sys.executable, "-i"], input=cells, env=service.env, capture_output=True, text=True
    )
    assert done.stdout == "True 2 km\n", done.stderr


@pytest.mark.parametrize(
    ("chooser", "expected"),
    [
        (None, ["a.py", "deep/b.py"]),
        (shutil.ignore_patterns("deep"), ["a.py", "data.csv"]),
        (SimpleNamespace(ignore_name_patterns=["*.py"]), ["data.csv"]),
    ],
)
def test_the_working_directory_goes_through_its_filter(write, chooser, expected):
    for name in ("a.py", "deep/b.py", "data.csv"):
        write(name, "")
    write("requirements.txt", "not-to-be-installed")

    @remote(include_local_workdir=True, custom_file_filter=chooser)
    def look():
        return sorted(str(path) for path in Path().rglob("*") if path.is_file())

    assert look() == expected


def test_dependencies_are_installed_after_the_commands_and_only_for_the_job(tmp_path, write, monkeypatch):
    make_wheel(tmp_path / "wheels", "shed-extra", "1.2")
    for name, value in offline_variables(tmp_path / "wheels").items():
        monkeypatch.setenv(name, value)
    write("needs/base.txt", "shed-extra")

    @remote(
        dependencies=write("needs/job/gpu.txt", "-r ../base.txt"),
        pre_execution_commands=["A=1", "echo $A > made"],
    )
    def use():
        import shed_extra

        return shed_extra.VERSION, Path("made").read_text()

    assert use() == ("1.2", "1\n")
    assert subprocess.run([sys.executable, "-c", "import shed_extra"], capture_output=True).returncode == 1
    with pytest.raises(RuntimeEnvironmentError, match="shed-missing"):
        remote(print, dependencies=write("other.txt", "shed-missing"))()


def test_a_script_runs_first_and_its_failure_is_reported(write):
    script = write("setup.sh", "words=(a b); echo ${words[1]} > made")
    assert remote(lambda: Path("made").read_text(), pre_execution_script=script)() == "b\n"
    with pytest.raises(RemoteFunctionError, match=r"(?s)The job of print\(\) failed.*\b7\b"):
        remote(print, pre_execution_script=write("bad.sh", "exit 7"))()
    with pytest.raises(ValueError, match=r"pre_execution_script names .*gone\.sh"):
        remote(print, pre_execution_script="gone.sh")()


def test_an_unknown_conda_environment_is_named():
    with pytest.raises(RuntimeEnvironmentError, match="no conda environment named 'shed-nowhere'"):
        remote(print, job_conda_env="shed-nowhere")()


def test_a_conda_file_needs_conda(write, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    monkeypatch.delenv("CONDA_EXE", raising=False)
    with pytest.raises(RemoteFunctionError, match="needs conda, mamba or micromamba"):
        remote(print, dependencies=write("environment.yml", "dependencies: [zlib]"))()


@pytest.mark.full
def test_a_conda_file_is_built_once(write, capsys):
    file = write("environment.yml", "name: mine\nchannels:\n  - conda-forge\ndependencies:\n  - six\n")

    @remote(dependencies=file)
    def where():
        import six

        return os.path.isdir(f"{sys.prefix}/conda-meta") and six.__file__.startswith(sys.prefix)

    assert [where(), where()] == [True, True]
    assert capsys.readouterr().err.count("Building the conda environment") == 1


@pytest.mark.parametrize(
    ("name", "words"), [("remote.py", "Four jobs: 3.14"), ("estimator.py", "y = 3.0 x + 2.0")]
)
def test_the_examples_work(python, name, words):
    assert words in python((EXAMPLES / name).read_text()).stdout
