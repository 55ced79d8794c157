"""Sets each peer up, and times it."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
from common import ROOT, output_of

from support.machines.cluster import private_network
from support.machines.containers import Podman, rootless_podman
from support.waiting import wait_until

PYTHON = ROOT / ".envs/peers/bin/python"
SDK_PYTHON = ROOT / ".envs/sdk-v2/bin/python"
PROGRAMS = Path(__file__).with_name("peer_programs.py")
COMPOSE = ROOT / ".envs/compose/bin/docker-compose"
# The SDK always asks for a bridge, which rootless podman may lack. Host networking is also the quicker.
COMPOSE_ON_HOST_NETWORK = f"""#!/bin/sh
if [ "$1" = -f ]; then
    sed -i -e '/^networks:/,+2d' -e '/^    networks:/,+3c\\    network_mode: host' "$2"
    chmod -R a+rwX "$TMPDIR"
fi
exec {COMPOSE} "$@"
"""
# The SDK goes by whether this writes an error, when it asks where Docker listens.
NO_DOCKER = "#!/bin/sh\necho 'There is no Docker here.' >&2\nexit 1\n"
LOCAL_MODE = """
import json, sys, time
from sagemaker.estimator import Estimator
from sagemaker.local import LocalSession

session, times = LocalSession(), []
session.config = {"local": {"local_code": True}}
for _ in range(int(sys.argv[2]) + 1):
    started = time.perf_counter()
    role = "arn:aws:iam::123456789012:role/bench"
    Estimator(sys.argv[1], role, 1, "local", output_path="file://out", sagemaker_session=session).fit()
    times.append(time.perf_counter() - started)
print(json.dumps(times[1:]))
"""


def plain(name, *arguments, timeout=None):
    return json.loads(output_of(PYTHON, PROGRAMS, name, *arguments, timeout=timeout).splitlines()[-1])


def ray(name, runs):
    """With no route out."""
    with private_network() as network:
        (network.folder / "ray_bootstrap_config.yaml").write_text("{}")  # Or the dashboard looks for a cloud.
        done = network.run(PYTHON, PROGRAMS, name, runs, env={"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"})
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def sdk_local_mode(runs):
    """Its best case: an image of a few megabytes whose `train` is an empty shell script. None without an engine."""
    with local_mode() as mode:
        if mode is None:
            return None
        image = mode.podman.build("trivial", {"/bin/train": "#!/bin/sh\n"})
        return json.loads(mode.run("-c", LOCAL_MODE, image, runs).splitlines()[-1])


class LocalMode(NamedTuple):
    """A container engine, and the variables with which the SDK's local mode finds it."""

    podman: Podman
    variables: dict

    def run(self, *arguments):
        """Run SDK v2's Python, and return what it printed."""
        return output_of(SDK_PYTHON, *arguments, env=self.variables, timeout=300)


@contextmanager
def local_mode():
    """Yield a LocalMode, or None if the machine lacks what it needs."""
    if not (COMPOSE.exists() and shutil.which("podman")):
        print("  The SDK's local mode is left out: it needs podman, and micromamba for docker-compose.")
        yield None
        return
    with rootless_podman() as podman, _docker_api(podman) as address:
        programs = Path("programs").resolve()
        programs.mkdir(exist_ok=True)
        for name, text in {"docker": NO_DOCKER, "docker-compose": COMPOSE_ON_HOST_NETWORK}.items():
            (programs / name).write_text(text)
            (programs / name).chmod(0o755)
        Path("sdk.yaml").write_text(
            "SchemaVersion: '1.0'\nSageMaker: {PythonSDK: {Modules: {TelemetryOptOut: true}}}"
        )
        # Run as root, podman is another user's, and must reach the folders that the SDK mounts.
        os.makedirs("mounted", exist_ok=True)
        Path.cwd().parent.chmod(0o711)
        variables = {
            # Whatever local mode asks of AWS goes to this service of ours, with its key.
            "AWS_ENDPOINT_URL": podman.shed.connection.endpoint,
            "AWS_ACCESS_KEY_ID": podman.shed.connection.access_key_id,
            "AWS_SECRET_ACCESS_KEY": podman.shed.connection.secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            # Nothing listens there, so a call that names AWS itself fails without leaving this machine.
            "HTTPS_PROXY": f"http://127.0.0.1:{free_port()}",
            "DOCKER_HOST": address,
            "HOME": os.getcwd(),
            "PATH": f"{programs}:{os.defpath}",
            "SAGEMAKER_USER_CONFIG_OVERRIDE": "sdk.yaml",
            "TMPDIR": os.path.abspath("mounted"),
        }
        yield LocalMode(podman, variables)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _docker_api(podman):
    path = podman.folder / "run" / "api.sock"
    command = ["podman", "system", "service", "--time=0", f"unix://{path}"]
    with subprocess.Popen(
        command, env=podman.env, cwd="/", stderr=subprocess.DEVNULL, **podman.as_user
    ) as server:
        try:
            wait_until(path.exists)
            os.chown(path, os.getuid(), -1)  # Run as root, podman is another user's.
            path.parent.chmod(0o711)
            podman.folder.chmod(0o711)
            yield f"unix://{path}"
        finally:
            for process in (
                *psutil.Process(server.pid).children(),
                server,
            ):  # Rootless podman starts itself anew.
                process.terminate()
