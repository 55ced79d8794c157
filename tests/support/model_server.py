"""Runs the model server by itself, as a replica would, and talks to it."""

import http.client
import json
import os
import signal
import socket
import subprocess
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from support.components import ROOT
from support.waiting import wait_until

IMAGE_PACKAGES = ROOT / "src" / "trainshed" / "image-packages"


class Answer(NamedTuple):
    status: int
    content_type: str | None
    body: bytes


def write_script(folder: Path, text: str, name: str = "inference.py") -> None:
    """Put a script in the `code` folder of a model."""
    (folder / "code").mkdir(parents=True, exist_ok=True)
    (folder / "code" / name).write_text(textwrap.dedent(text))


class ModelServer:
    """A server whose /opt/ml is `base`. It ends with the `with` block."""

    def __init__(self, python: str, framework: str, base: Path, **variables: str) -> None:
        self.base = base
        (base / "model").mkdir(parents=True, exist_ok=True)
        self._folder = os.open(base, os.O_RDONLY)
        self._log = base / "server.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [python, "-m", "_trainshed_server"],
                env={
                    "PATH": os.environ["PATH"],
                    "HOME": str(base),
                    "PYTHONPATH": str(IMAGE_PACKAGES),
                    "SAGEMAKER_BASE_DIR": str(base),
                    "TRAINSHED_SERVER_FRAMEWORK": framework,
                    "TRAINSHED_SERVER_SOCKET": str(base / "socket"),
                    **variables,
                },
                cwd=base,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        os.close(self._folder)

    @property
    def log(self) -> str:
        return self._log.read_text()

    def wait_until_ready(self):
        wait_until(lambda: self.process.poll() is not None or self.ping() == 200)
        assert self.process.poll() is None, self.log
        return self

    def ping(self) -> int | None:
        try:
            return self.request("GET", "/ping").status
        except OSError:
            return None

    def connect(self) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("model-server")
        connection.auto_open = False
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(60)
        try:
            connection.sock.connect(f"/proc/self/fd/{self._folder}/socket")  # The real path may be too long.
        except OSError:
            connection.close()
            raise
        return connection

    def request(self, method: str, path: str, body=None, headers=None) -> Answer:
        connection = self.connect()
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Answer(response.status, response.getheader("Content-Type"), response.read())
        finally:
            connection.close()

    def invoke(
        self, body, content_type="application/json", accept=None, path="/invocations", **headers
    ) -> Answer:
        headers |= {"Content-Type": content_type, "Accept": accept}
        content = body.encode() if isinstance(body, str) else body
        return self.request("POST", path, content, {name: value for name, value in headers.items() if value})

    def load(self, name: str, folder: Path) -> Answer:
        return self.request("POST", "/models", json.dumps({"model_name": name, "url": str(folder)}))
