"""A real MinIO on loopback, and a proxy in front of it that loses replies."""

import http.client
import os
import socket
import subprocess
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import boto3
from botocore.config import Config

from support.components import ROOT, missing
from support.s3 import send
from support.waiting import wait_until

KEY_ID, SECRET = "minio-test-user", "minio-test-secret"
_STATUSES = {"NoSuchUpload": 404, "AccessDenied": 403, "InvalidObjectState": 403, "ExpiredToken": 400}


class Minio(NamedTuple):
    address: str
    s3: object


@contextmanager
def running_minio(folder):
    program = ROOT / ".envs" / "minio" / "bin" / "minio"
    if not program.exists():
        missing(program.relative_to(ROOT))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    variables = {
        "HOME": str(folder),
        "PATH": os.defpath,
        "MINIO_ROOT_USER": KEY_ID,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CI_CD": "1",  # Small buffers, and any disk will do.
    }
    command = [program, "server", "--quiet", "--address", address, folder / "data"]

    def is_ready():
        assert server.poll() is None, (folder / "log").read_text()
        with suppress(OSError):
            return send("GET", f"http://{address}/minio/health/cluster").status == 200
        return False

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=variables, stdout=log, stderr=log) as server,
    ):
        try:
            wait_until(is_ready)
            session = boto3.Session(KEY_ID, SECRET, region_name="us-east-1")
            yield Minio(
                address, session.client("s3", endpoint_url=f"http://{address}", config=Config(proxies={}))
            )
        finally:
            server.kill()


class Call(NamedTuple):
    operation: str
    target: str
    status: int | None
    headers: dict


class Proxy(ThreadingHTTPServer):
    """Does to the next calls of an operation what `faults[operation]` lists, and records all in `calls`.

    A fault is "drop" (MinIO acts and its reply is lost), "cut" (half the reply's body is lost), an error's
    code (MinIO is not asked), an Event to wait for, or None.
    """

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.url = upstream, f"http://127.0.0.1:{self.server_port}"
        self.faults, self.calls = {}, []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def statuses(self, operation):
        return [call.status for call in self.calls if call.operation == operation]

    def handle_error(self, request, client_address):
        """The service may hang up at any moment."""


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body, operation = self.rfile.read(int(self.headers.get("Content-Length", 0))), self._operation()
        fault = None
        with suppress(KeyError, IndexError):
            fault = self.server.faults[operation].pop(0)
        if isinstance(fault, threading.Event):
            fault.wait(120)
        elif fault not in (None, "drop", "cut"):
            self.server.calls.append(Call(operation, self.path, None, dict(self.headers)))
            error = f"<Error><Code>{fault}</Code><Message>Staged.</Message></Error>".encode()
            status = _STATUSES.get(fault, 500)
            self._reply(status, [("Content-Length", str(len(error)))], error * (self.command != "HEAD"))
            return
        with closing(http.client.HTTPConnection(self.server.upstream, timeout=120)) as upstream:
            upstream.request(
                self.command, self.path, body, {n: v for n, v in self.headers.items() if n != "Expect"}
            )
            answer = upstream.getresponse()
            content = answer.read()
        self.server.calls.append(Call(operation, self.path, answer.status, dict(self.headers)))
        self.close_connection = fault in ("drop", "cut")
        if fault != "drop":
            headers = [(name, value) for name, value in answer.getheaders() if name != "Transfer-Encoding"]
            headers += [("Content-Length", str(len(content)))] * ("Content-Length" not in answer.headers)
            self._reply(answer.status, headers, content[: len(content) // 2] if fault == "cut" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass

    def _operation(self):
        query = self.path.partition("?")[2]
        if "uploadId" in query:
            return {"PUT": "part", "POST": "complete", "DELETE": "abort"}[self.command]
        return "list" if "list-type" in query else "tags" if query == "tagging" else self.command.lower()

    def _reply(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
