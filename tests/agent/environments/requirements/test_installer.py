"""requirements.txt in real jobs, from wheels on disk."""

import json
import os

import pytest

from support.wheels import make_venv, make_wheel, offline_variables, snapshot

SHOW = "import shutil, dep, base; print(dep.VERSION, base.VERSION, bool(shutil.which('dep-tool')))"
INSTALLING = "[trainshed] Installing requirements.txt into a layer"


class Project:
    def __init__(self, shed, folder):
        self.shed, self.venv, self.wheels = shed, folder / "venv", folder / "wheels"
        make_wheel(self.wheels, "dep", "1.0", requires=["base"], scripts={"dep-tool": "dep:main"})
        make_wheel(self.wheels, "base", "2.0")
        self.python = make_venv(self.venv, make_wheel(self.wheels, "base", "1.0"))
        self.options = {"interpreter": self.python, "environment": offline_variables(self.wheels)}

    def run(self, requirements, script=SHOW, files=None):
        return self.shed.run(script, {"requirements.txt": requirements, **(files or {})}, self.options)

    def output(self, *arguments, **keywords):
        return self.shed.printed(self.run(*arguments, **keywords))[-1]

    def failure(self, requirements):
        return self.shed.failure("print('ran')", {"requirements.txt": requirements}, self.options)


@pytest.fixture(scope="module", params=["sandbox", pytest.param("process", marks=pytest.mark.full)])
def service(request, shed, tmp_path_factory):
    if request.param == "sandbox":
        yield shed
        return
    plain = type(shed)(tmp_path_factory.mktemp("home"), 'isolation = "process"')
    yield plain
    plain.close()


@pytest.fixture
def project(shed, tmp_path):
    return Project(shed, tmp_path)


def test_requirements_are_installed_once_and_the_users_environment_stays_as_it_was(service, tmp_path):
    project = Project(service, tmp_path)
    before = snapshot(project.venv)

    first = project.run("dep\nbase==2.0\n")
    second = project.run("# The same, saved on Windows.\r\ndep\r\nbase==2.0\r\n".encode("utf-16"))
    bare = project.output("", "import base, importlib.util as u; print(base.VERSION, u.find_spec('dep'))")

    assert service.printed(first)[-1] == service.printed(second)[-1] == "1.0 2.0 True"
    assert INSTALLING in service.log(first)
    assert INSTALLING not in service.log(second)
    assert bare == "1.0 None"
    assert snapshot(project.venv) == before


def test_what_a_script_installs_reaches_neither_the_layer_nor_the_user(service, tmp_path):
    project = Project(service, tmp_path)
    before = snapshot(project.venv)
    upgrade = "import subprocess; subprocess.run('pip install -q -U base', shell=True, check=True)\n"

    assert project.output("dep", upgrade + SHOW) == "1.0 2.0 True"
    assert project.output("dep") == "1.0 1.0 True"
    assert snapshot(project.venv) == before


def test_a_new_wheel_in_the_folder_makes_a_new_layer(project):
    assert project.output("dep") == "1.0 1.0 True"
    make_wheel(project.wheels, "dep", "1.1")
    assert project.output("dep") == "1.1 1.0 False"


def test_a_wheel_in_the_code_is_installed_each_time(project, tmp_path):
    for mark in ("first", "second"):
        wheel = make_wheel(tmp_path / mark, "dep", files={"dep.py": f"VERSION = {json.dumps(mark)}"})
        assert (
            project.output(f"./{wheel.name}", files={wheel.name: wheel.read_bytes()}) == f"{mark} 1.0 False"
        )


@pytest.mark.parametrize(
    ("requirements", "reason"),
    [
        ("dep\nno-such-package==3", "no version of no-such-package==3 was found"),
        ("dep = 1.0", "'dep = 1.0' is not a valid requirement"),
        ("-r common.txt", "common.txt is not in the job's code"),
    ],
)
def test_a_failed_install_names_its_reason_and_leaves_no_layer(project, requirements, reason):
    def layers():
        return set(project.shed.home.glob("cache/layers/*/build-*"))

    before = layers()
    failure = project.failure(requirements)
    assert "InstallRequirementsError" in failure
    assert reason in failure
    assert layers() == before


def test_a_job_does_not_show_the_password_of_an_index(project):
    project.options["environment"]["PIP_EXTRA_INDEX_URL"] = "http://me:hunter2@127.0.0.1:9/simple"
    script = """
        import os, subprocess
        print("hunter2" in str(os.environ), "hunter2" in subprocess.getoutput("pip config list"))
    """
    assert project.output("", script) == "False True"


def make_index(folder, *wheels):
    for name, version in wheels:
        wheel = make_wheel(folder / name, name, version)
        (folder / name / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    return folder.as_uri()


def test_uvs_own_indexes_keep_their_names_and_their_order(project, tmp_path):
    public = make_index(tmp_path / "public", ("dep", "9.0"))
    variables = {"PIP_CONFIG_FILE": os.devnull, "UV_DEFAULT_INDEX": f"public={public}"}
    project.options["environment"] = variables
    assert project.output("dep") == "9.0 1.0 False"

    variables["UV_INDEX"] = "team=" + make_index(tmp_path / "team", ("dep", "2.0"), ("other", "3.0"))
    assert project.output("dep") == "2.0 1.0 False"
    by_pip = "import os; os.system('pip install -q other'); import other; other.main()"
    assert project.output("", by_pip) == "other 3.0"


def test_a_setting_of_pip_that_uv_would_pass_over_is_obeyed(project):
    assert project.output("dep==1.0") == "1.0 1.0 True"
    project.options["environment"]["PIP_REQUIRE_HASHES"] = "1"
    assert "a requirement lacks its hash" in project.failure("dep==1.0")
