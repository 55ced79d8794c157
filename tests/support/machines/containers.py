"""Real rootless podman, and images made from local files.

Run as root, the service and podman become an unprivileged user's, with a copy of the package that it can read.
"""

import io
import os
import pwd
import shutil
import subprocess
import sys
import tarfile
import tempfile
import textwrap
from contextlib import contextmanager
from pathlib import Path

from support.components import ROOT, missing, program
from support.shed import Shed

USER = "trainshed-test"  # Made by .ci/run, with a range of subordinate ids.
CONFIG = """
container_engine = "podman"
pull_images = false
retry_backoff_s = 0.05
checkpoint_interval_s = 0.05
fake_gpus = 1
"""
SETTINGS = """
[containers]
default_ulimits = []
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""


class Podman:
    """`shed` is a service whose user has this podman."""

    def __init__(self, folder):
        self.folder, self.as_user, python = folder, {}, sys.executable
        (folder / "run").mkdir(mode=0o700)
        (folder / "containers.conf").write_text(SETTINGS)
        self.env = {
            "HOME": str(folder),
            "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "XDG_RUNTIME_DIR": str(folder / "run"),
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "TRAINSHED_HOME": str(folder / "home"),
        }
        (folder / "home").mkdir()
        (folder / "home" / "config.toml").write_text(CONFIG)
        if os.geteuid() == 0:
            python = self._hand_over()
        self.python = python
        self.run(python, "-m", "trainshed", "ls")
        self.shed = Shed(folder / "home", None)

    def run(self, *command, **options):
        done = subprocess.run(
            list(map(str, command)), env=self.env, cwd="/", capture_output=True, **self.as_user, **options
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def containers(self):
        return self.run("podman", "ps", "--all", "--format={{.Names}}").split()

    def build(self, name, files=None, *changes, python=False, folders=()):
        """An image with busybox, the executable `files` by path, the `folders` and, if asked, Python with boto3."""
        root = io.BytesIO()
        with tarfile.open(fileobj=root, mode="w") as tar:
            tar.add(program("busybox"), "bin/busybox")
            for applet in subprocess.check_output(["busybox", "--list"], text=True).split():
                _add(
                    tar, f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox"
                ) if applet != "busybox" else None
            _add(tar, "tmp", type=tarfile.DIRTYPE, mode=0o1777)
            for path, text in (files or {}).items():
                _add(tar, path.lstrip("/"), textwrap.dedent(text).lstrip().encode())
            if python:
                _add_python(tar)
            for folder in folders:
                if str(folder).lstrip("/") not in tar.getnames():  # podman refuses a path that comes twice.
                    tar.add(folder, filter=_owned_by_root)
        settings = [f"--change={change}" for change in ("ENV PATH=/usr/bin:/bin", *changes)]
        self.run("podman", "import", *settings, "-", f"localhost/{name}", input=root.getvalue())
        return f"localhost/{name}"

    def close(self):
        self.shed.close()
        self.run("podman", "unshare", "rm", "-rf", self.folder / ".local")
        # Rootless podman leaves a process that holds its namespace.
        for record in (self.folder / "run").rglob("pause.pid"):
            os.kill(int(record.read_text()), 9)

    def _hand_over(self):
        try:
            account = pwd.getpwnam(USER)
        except KeyError:
            missing(f"The user {USER}")
        python = _system_python()
        packages = self.folder / "packages"
        pins = ["--constraint", ROOT / "requirements" / "dev.txt", "--link-mode=copy"]
        uv = Path(sys.executable).with_name("uv")
        subprocess.run([uv, "venv", "-q", "--python", python, packages], check=True)
        subprocess.run(
            [uv, "pip", "install", "-q", "--python", packages, *pins, "--reinstall-package=trainshed", ROOT],
            check=True,
        )
        subprocess.run(["chown", "-hR", f"{account.pw_uid}:{account.pw_gid}", self.folder], check=True)
        self.as_user = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        return packages / "bin" / "python"


@contextmanager
def rootless_podman():
    program("podman")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        podman = Podman(Path(folder))
        try:
            yield podman
        finally:
            podman.close()


def _system_python():
    return shutil.which("python3", path="/usr/bin") or missing("The distribution's python3")


def _add(tar, name, content=b"", **fields):
    member = tarfile.TarInfo(name)
    for field, value in {"size": len(content), "mode": 0o755, **fields}.items():
        setattr(member, field, value)
    tar.addfile(member, io.BytesIO(content))


def _owned_by_root(member):
    member.uid = member.gid = 0
    return member


def _add_python(tar):
    python = os.path.realpath(_system_python())
    stdlib = Path("/usr/lib", Path(python).name)
    linked = subprocess.check_output(["ldd", python, *stdlib.glob("lib-dynload/*.so")], text=True).split()
    tar.add(
        stdlib, filter=lambda member: None if "/config-" in member.name or "/test/" in member.name else member
    )
    tar.dereference = True
    for path in {word for word in linked if word.startswith("/") and not word.endswith(":")}:
        tar.add(path)
    tar.add(python, "usr/bin/python")
    site = next(Path(sys.prefix).glob("lib/*/site-packages"))
    for name in ("boto3", "botocore", "s3transfer", "jmespath", "dateutil", "urllib3", "six.py"):
        if (site / name).exists():  # Only older versions of dateutil need six.
            tar.add(site / name, f"usr/lib/python3/dist-packages/{name}", filter=_without_other_services)


def _without_other_services(member):
    parts = member.name.split("/")
    is_model = parts[4:6] == ["botocore", "data"] and len(parts) > 6 and "." not in parts[6]
    return None if is_model and parts[6] not in ("s3", "sts") else member
