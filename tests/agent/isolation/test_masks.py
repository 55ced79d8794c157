"""What the jobs of the owner and of other keys see of the user's home, caches and passwords."""

import json
import os
import subprocess
import sys
import venv

import pytest

from support.machines.machine import USER_HOME, Machine, member_of
from support.shed import channel

pytestmark = pytest.mark.xdist_group("masks")

FILES = {
    "project/data.csv": "rows",
    ".netrc": "secret",
    ".git-credentials": "secret",
    ".kube/config": "secret",
    ".config/gh/hosts.yml": "secret",
    ".aws/credentials": "secret",
    ".aws/corp-ca.pem": "certificate",
    ".local/lib/libmine.so": "library",
    ".cache/blobs/1": "blob",
    ".config/pip/pip.conf": "[global]\nextra-index-url = http://me:filed-password@127.0.0.1:1/simple",
}
READ = """
import json, os

def read(path):
    try:
        return open(os.path.expanduser(path)).read()
    except OSError:
        return None
"""
SHARED = f"{USER_HOME}/shared-environment"
HUB = "hf/hub/models--us--tiny"
TOKEN = "hf_" + "a" * 34


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    machine = Machine(
        tmp_path_factory.mktemp("machine"),
        HF_HOME="/mnt/hf",
        LD_LIBRARY_PATH=f"{USER_HOME}/.local/lib",
        HTTPS_PROXY="http://me:proxy-password@127.0.0.1:1",
        PIP_INDEX_URL="http://index-password@127.0.0.1:1/simple",
        UV_INDEX_CORP_PASSWORD="named-password",
        PIP_CONFIG_FILE=f"{USER_HOME}/.config/pip/pip.conf",
    )
    machine.write(FILES)
    machine.write({"../hf/token": TOKEN, f"../{HUB}/blobs/abc": "weights", f"../{HUB}/refs/main": "one"})
    (machine.folder / HUB / "snapshots/one").mkdir(parents=True)
    (machine.folder / HUB / "snapshots/one/model.bin").symlink_to("../../blobs/abc")
    return machine


@pytest.fixture(scope="module")
def owner(machine):
    shed = machine.start(
        f'fake_gpus = 0\n[[images]]\npattern = "shared"\ninterpreter = "{SHARED}/bin/python"'
    )
    yield shed
    shed.close()


@pytest.fixture(scope="module")
def member(owner):
    return member_of(owner)


def read_in_job(shed, paths, **fields):
    """Return the texts of the files that a job can read, by path."""
    script = (
        f"{READ}\njson.dump({{path: read(path) for path in {list(paths)}}}, open('/opt/ml/model/read', 'w'))"
    )
    texts = json.loads(shed.artifact(shed.run(script, **fields))["read"])
    return {path: text for path, text in texts.items() if text}


def visible_files(shed, **fields):
    paths = read_in_job(shed, [f"{USER_HOME}/{name}" for name in FILES], **fields)
    return {path.removeprefix(f"{USER_HOME}/") for path in paths}


def test_the_owner_sees_no_dot_files_and_a_member_nothing_but_what_a_variable_names(owner, member):
    assert visible_files(owner) == {"project/data.csv", ".local/lib/libmine.so"}
    assert visible_files(member) == {".local/lib/libmine.so"}


@pytest.mark.parametrize("path", ["new", "project/new", ".aws/new"])
def test_a_write_to_the_home_fails_and_is_not_lost(owner, path):
    reason = owner.failure(f"import os; os.makedirs('{USER_HOME}/{path}')")

    assert "Read-only file system" in reason


@pytest.mark.parametrize(
    ("name", "path", "shown"),
    [
        ("REQUESTS_CA_BUNDLE", ".aws/corp-ca.pem", {".aws/corp-ca.pem"}),
        ("SSL_CERT_DIR", ".aws", set()),
        ("PIP_FIND_LINKS", ".config", set()),
        ("PIP_FIND_LINKS", "project/../.aws", set()),
        ("PIP_FIND_LINKS", "", set()),
        ("PIP_FIND_LINKS", "..", set()),
    ],
)
def test_no_variable_uncovers_a_masked_folder(owner, name, path, shown):
    variables = {name: f"{USER_HOME}/{path}"}

    assert visible_files(owner, options={"environment": variables}) == {"project/data.csv", *shown}


def test_a_mounted_channel_that_holds_secrets_does_not_show_them(machine, owner):
    (machine.user_home / "link").symlink_to("project")  # A small folder without one is copied.
    paths = [f"/opt/ml/input/data/all/{name}" for name in ("project/data.csv", ".aws/credentials")]

    seen = read_in_job(owner, paths, InputDataConfig=[channel("all", f"file://{USER_HOME}")])

    assert seen == {paths[0]: "rows"}


def test_a_channels_links_lead_into_a_dot_folder(machine, owner):
    (machine.folder / "linked").mkdir()
    (machine.folder / "linked/rows").symlink_to(f"{USER_HOME}/.cache/blobs/1")
    paths = ["/opt/ml/input/data/train/rows", f"{USER_HOME}/.netrc"]

    seen = read_in_job(owner, paths, InputDataConfig=[channel("train", "file:///mnt/linked")])

    assert seen == {paths[0]: "blob"}


@pytest.mark.parametrize(
    ("real", "link", "text"),
    [
        (".pyenv/versions/mine", None, None),
        (".venv", None, None),
        (".local/share/uv/python/3.1.2", ".local/share/uv/python/3.1", "3.1.2"),
        ("../large-disk/conda", ".conda", "/mnt/large-disk/conda"),
    ],
)
def test_an_environment_in_a_dot_folder_works_with_its_editable_installs(machine, owner, real, link, text):
    prefix = machine.user_home / real
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    if link:
        (machine.user_home / link).symlink_to(text)
    machine.write({".code/edited/edited.py": "WORD = 'edited'"})
    (next(prefix.glob("lib/*/site-packages")) / "edited.pth").write_text(f"{USER_HOME}/.code/edited\n")
    script = f"""
        import edited, os, sysconfig
        open(sysconfig.get_path("purelib") + "/added.py", "w").close()
        import added
        print(edited.WORD, os.path.exists("{USER_HOME}/.netrc"))
    """

    name = owner.run(script, options={"interpreter": f"{USER_HOME}/{link or real}/bin/python"})

    assert owner.printed(name) == ["edited False"]
    assert not list(prefix.rglob("added.py"))


@pytest.mark.parametrize("warm", [False, True])
def test_each_key_has_its_own_lasting_cache(owner, member, warm):
    script = (
        f"{READ}\nprint(read('~/.cache/{warm}')); open('/root/.cache/{warm}', 'w').write(os.environ['WHO'])"
    )

    def run(shed, who):
        return shed.printed(shed.run(script, Environment={"WHO": who}, options={"warm": warm}))[0]

    seen = [run(owner, "owner"), run(member, "member"), run(owner, "owner"), run(member, "member")]

    assert seen == ["None", "None", "owner", "member"]
    assert (owner.home / "cache" / "jobs" / str(warm)).read_text() == "owner"


def test_keys_share_no_fork_server(owner, member):
    script = "import sys; print('wave' in sys.modules); import wave"

    seen = [shed.printed(shed.run(script, options={"warm": True}))[0] for shed in (owner, owner, member)]

    assert seen == ["False", "True", "False"]


def test_only_the_owners_jobs_get_the_passwords_of_the_proxy_and_the_index(owner, member):
    script = READ + "settings = str(dict(os.environ)) + read(os.environ['PIP_CONFIG_FILE'])\n"
    script += "open('/opt/ml/model/all', 'w').write(settings)"
    passwords = [f"{kind}-password" for kind in ("proxy", "index", "named", "filed")]

    owners, members = (shed.artifact(shed.run(script))["all"].decode() for shed in (owner, member))

    assert [word for word in passwords if word in owners] == passwords
    assert [word for word in passwords if word in members] == []
    assert "'HTTPS_PROXY': 'http://127.0.0.1:1'" in members
    assert "extra-index-url = http://127.0.0.1:1/simple" in members


def test_a_members_job_gets_no_password_when_the_owner_repeats_it(owner, member):
    script = READ + "settings = str(dict(os.environ)) + read(os.environ['PIP_CONFIG_FILE'])\n"
    script += "open('/opt/ml/model/all', 'w').write(settings)"
    job = member.run(script)

    for _ in ("the rerun", "a rerun of the rerun"):
        job = owner.connection.call_api("POST", f"/_trainshed/jobs/{job}/rerun", body={})["name"]

        assert owner.wait(job)["Trainshed"]["submitted_by"] == "owner"
        settings = owner.artifact(job)["all"].decode()
        assert "'HTTPS_PROXY': 'http://127.0.0.1:1'" in settings
        assert "-password" not in settings


def test_a_shared_environments_own_settings_are_hidden_from_other_keys(machine, owner, member):
    venv.create(machine.user_home / "shared-environment", symlinks=True)
    text = "# http://me:password@127.0.0.1:1/"
    machine.write({"shared-environment/pip.conf": text, "shared-environment/.condarc": text})
    paths = [f"{SHARED}/pip.conf", f"{SHARED}/.condarc"]
    image = {"AlgorithmSpecification": {"TrainingImage": "shared", "TrainingInputMode": "File"}}

    assert read_in_job(owner, paths, **image) == dict.fromkeys(paths, text)
    assert read_in_job(member, paths, **image) == {}


def test_only_the_owner_may_give_a_conda_environments_path(member):
    for path in ("/opt/conda", "../../elsewhere"):
        with pytest.raises(Exception, match="Only the owner's key may give the path"):
            member.submit("pass", options={"conda_environment": path})


def test_the_hugging_face_login_and_downloads_reach_only_the_owners_jobs(owner, member):
    model = "~/.cache/huggingface/hub/models--us--tiny/snapshots/one/model.bin"
    paths = ["~/.cache/huggingface/token", model]

    assert read_in_job(owner, paths) == dict(zip(paths, [TOKEN, "weights"], strict=True))
    assert read_in_job(member, [*paths, "/mnt/hf/token"]) == {}
    shown = owner.run(f"{READ}\nprint(os.environ['HF_HOME'], read(os.environ['HF_TOKEN_PATH']))")
    assert owner.printed(shown) == ["/root/.cache/huggingface [secret]"]


def test_a_job_cannot_damage_the_users_hugging_face_files(machine, owner):
    def users_files():
        return {path: path.read_bytes() for path in (machine.folder / "hf").rglob("*") if path.is_file()}

    before = users_files()
    script = """
        import contextlib, pathlib, shutil
        for path in pathlib.Path.home().glob(".cache/huggingface/**/*"):
            with contextlib.suppress(OSError):
                path.write_text("damaged")
        shutil.rmtree(pathlib.Path.home() / ".cache/huggingface/hub")
    """

    owner.run(script)

    assert users_files() == before
    blob = "~/.cache/huggingface/hub/models--us--tiny/blobs/abc"
    assert read_in_job(owner, [blob, "~/.cache/huggingface/token"]).get(blob) == "weights"


def test_the_jobs_cache_follows_the_users_downloads_and_deletions(machine, owner):
    other = machine.folder / "hf/hub/datasets--us--rows"
    links = owner.home / "cache/jobs/huggingface/hub/datasets--us--rows/blobs"
    machine.write({f"{other}/blobs/old": "old", f"{other}/blobs/next.incomplete": ""})
    owner.run("pass")
    assert os.listdir(links) == ["old"]

    (other / "blobs/old").rename(other / "blobs/new")
    owner.run("pass")

    assert os.listdir(links) == ["new"]
