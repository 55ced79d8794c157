"""What installing a job's requirements must not show, share or run."""

import http.server
import json
import os
import sys
import threading

import pytest

from support.wheels import make_venv, make_wheel, offline_variables
from trainshed.client.service.connection import Connection

SHOW = "import dep; print(dep.VERSION)"
# A build backend that needs no package, and notes in its wheel which interfaces it could see.
LOCAL_PROJECT = {
    "own/pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    "own/backend.py": """
        import socket, zipfile

        def build_wheel(folder, *arguments, **keywords):
            with zipfile.ZipFile(f"{folder}/own-1-py3-none-any.whl", "w") as wheel:
                wheel.writestr("own.py", f"INTERFACES = {[name for _, name in socket.if_nameindex()]}")
                wheel.writestr("own-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: own\\nVersion: 1\\n")
                wheel.writestr("own-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
                wheel.writestr("own-1.dist-info/RECORD", "")
            return "own-1-py3-none-any.whl"
    """,
}


@pytest.fixture
def index(tmp_path):
    """An index on loopback with `dep` 1.0, and `old` as source only. `asked` lists what was fetched."""
    folder, asked = tmp_path / "index", []
    make_wheel(folder / "dep", "dep")
    (folder / "old").mkdir()
    (folder / "old" / "old-1.0.tar.gz").touch()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

        def log_message(self, *_):
            asked.append(self.path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        server.asked, server.url = asked, f"http://127.0.0.1:{server.server_port}"
        server.variables = {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": server.url, "no_proxy": "*"}
        yield server
        server.shutdown()


def as_member(shed, name):
    key = json.loads(shed.cli("keys", "create", name, "--json", check=True).stdout)["key"]
    member = object.__new__(type(shed))
    vars(member).update(vars(shed), connection=Connection(shed.endpoint, *key.split(":"), "us-east-1"))
    return member


def test_a_certificate_does_not_uncover_its_folder(shed, tmp_path):
    (tmp_path / "ca.pem").write_text("certificate")
    (tmp_path / "credentials").write_text("secret")
    script = f"import os; print(os.listdir({str(tmp_path)!r}), open(os.environ['REQUESTS_CA_BUNDLE']).read())"

    name = shed.run(script, options={"environment": {"REQUESTS_CA_BUNDLE": str(tmp_path / "ca.pem")}})

    assert shed.printed(name) == ["['ca.pem'] certificate"]


def test_the_kit_is_compiled_and_no_job_can_write_to_it(shed):
    script = """
        import os, sys
        guest = sys.modules["_trainshed_guest"].__path__[0]
        bytecode = f"{guest}/__pycache__/debugger.{sys.implementation.cache_tag}.pyc"
        print(os.access(guest, os.W_OK), os.path.exists(bytecode))
    """
    assert shed.printed(shed.run(script)) == ["False True"]


def test_keys_share_no_layer_download_or_writable_folder(shed, index):
    script = f"""
        import re
        {SHOW}
        mounts = [line.split() for line in open("/proc/self/mountinfo")]
        print(*[m[3] for m in mounts if re.search("/cache/(tools|bytecode)/", m[3]) and m[5].startswith("rw")])
    """

    def run(user):
        index.asked.clear()
        name = user.run(script, {"requirements.txt": "dep"}, Environment=index.variables)
        *_, version, writable = shed.printed(name)
        assert version == "1.0"
        return any(path.endswith(".whl") for path in index.asked), set(writable.split())

    member = as_member(shed, "packages")
    (owner_fetched, owners), (member_fetched, members), (fetched_again, _) = (
        run(shed),
        run(member),
        run(member),
    )

    assert (owner_fetched, member_fetched, fetched_again) == (True, True, False)
    assert not owners & members


def test_another_keys_job_cannot_name_the_owners_files(shed, tmp_path):
    wheel = make_wheel(tmp_path / "private", "dep")
    (tmp_path / "list.txt").write_text("secret-name")
    member = as_member(shed, "names-paths")
    variables = offline_variables(wheel.parent) | {"SSL_CERT_FILE": str(wheel)}
    never_needed = {"requirements.txt": f"{wheel} ; python_version < '3'"}

    look = f"import os; print(os.path.exists({str(wheel)!r}))"

    looked = member.run(look, never_needed, {"environment": variables}, Environment=variables)
    failure = member.failure("", {"requirements.txt": f"-r {tmp_path}/list.txt"}, Environment=variables)

    assert shed.printed(looked)[-1] == "False"
    assert "list.txt is not in the job's code" in failure


def test_an_isolated_job_fetches_wheels_and_builds_its_own_code_offline(shed, index):
    files = {**LOCAL_PROJECT, "requirements.txt": "-c pins.txt\ndep\n./own\n", "pins.txt": "dep<2"}
    script = "import dep, own; print(dep.VERSION, own.INTERFACES)"

    name = shed.run(script, files, {"environment": index.variables}, EnableNetworkIsolation=True)

    assert shed.printed(name)[-1] == "1.0 ['lo']"


@pytest.mark.parametrize("line", ["old", "old @ {}/old/old-1.0.tar.gz"])
def test_an_isolated_job_fetches_no_code_to_build(shed, index, line):
    files, options = {"requirements.txt": line.format(index.url)}, {"environment": index.variables}

    assert "pip wheel" in shed.failure(SHOW, files, options, EnableNetworkIsolation=True)
    assert not [path for path in index.asked if path.endswith(".tar.gz")]


def test_a_failed_install_hides_all_of_a_password_that_has_an_at_sign(shed, index):
    with_login = index.url.replace("://", "://me:first@second@")
    files = {"requirements.txt": f"old @ {with_login}/old/old-1.0.tar.gz"}

    reason = shed.failure(SHOW, files, {"environment": index.variables}, EnableNetworkIsolation=True)

    assert index.url.replace("://", "://****@") in reason


def test_pip_does_not_fetch_the_public_namesake_of_a_private_package(shed, index, tmp_path):
    """The private index has only 0.5, so uv finds no `dep>=1`, and pip would take the public one."""
    wheel = make_wheel(tmp_path / "team" / "dep", "dep", "0.5")
    (wheel.parent / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    options = {"environment": index.variables | {"UV_INDEX": (tmp_path / "team").as_uri()}}

    assert "pip does not take over" in shed.failure(SHOW, {"requirements.txt": "dep>=1"}, options)
    with_own_code = shed.run(SHOW, {**LOCAL_PROJECT, "requirements.txt": "dep\n./own"}, options)
    assert shed.printed(with_own_code)[-1] == "0.5"


def test_a_job_that_expects_codeartifact_takes_nothing_from_pypi(shed):
    fields = {"Environment": {"CA_REPOSITORY_ARN": "arn:aws:codeartifact:us-east-1:1:repository/team/wheels"}}
    # Were PyPI asked after all, the request would end at this closed port.
    options = {"environment": {"PIP_CONFIG_FILE": os.devnull, "HTTPS_PROXY": "http://127.0.0.1:9"}}

    failure = shed.failure(SHOW, {"requirements.txt": "dep"}, options, **fields)

    assert "Give its address in PIP_INDEX_URL, or unset the variable" in failure


def test_an_environment_behind_a_link_takes_installs_and_stays_as_it_was(shed, tmp_path):
    make_venv(tmp_path / "venv", python=sys.executable)
    (tmp_path / "deep" / "er").mkdir(parents=True)
    (tmp_path / "deep" / "er" / "link").symlink_to(tmp_path / "venv")
    make_wheel(tmp_path / "wheels", "dep")
    options = {
        "interpreter": f"{tmp_path}/deep/er/link/bin/python",
        "environment": offline_variables(tmp_path / "wheels"),
    }

    assert shed.printed(shed.run(SHOW, {"requirements.txt": "dep"}, options))[-1] == "1.0"
    assert not list((tmp_path / "venv").rglob("dep.py"))
