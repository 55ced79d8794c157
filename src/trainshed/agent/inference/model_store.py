"""Puts the models of a multi-model container in its /opt/ml/models, when the service asks for them.

Such a container starts with no model. When a request names one as its TargetModel, the service asks this small HTTP
server in the agent to fetch and unpack it. The answer has the name and the folder with which the service then tells the
container to load it.
"""

import hashlib
import json
import os
import socket
import threading
from collections import defaultdict
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from trainshed.agent.inference.model_files import ModelFiles
from trainshed.agent.inference.sockets import SocketFile
from trainshed.agent.prepare.containerised import open_to_any_user
from trainshed.agent.prepare.network import relay
from trainshed.model.data.locations import Location
from trainshed.model.errors import NotFound, TrainshedError
from trainshed.model.inference.servers import ModelData
from trainshed.system.files import remove_tree
from trainshed.system.workspace import Workspace


class ModelStore:
    """Answers `POST /fetch` and `POST /remove` on `socket_file`. The body of each is a TargetModel."""

    def __init__(self, prefix: Location, workspace: Workspace, files: ModelFiles, *, base: str) -> None:
        """Start listening. Call this before the container's model server starts.

        `prefix` is where the models' archives lie, and `base` is /opt/ml as the model server sees it.
        """
        self._prefix = prefix
        self._files = files
        self._base = base
        self._drafts = workspace.scratch / "model-drafts"
        self._drafts.mkdir()
        # The user's code could replace /opt/ml/models with a link. So a model is unpacked in `_drafts`, and then
        # moved in through this descriptor, which keeps naming the real folder.
        self._models_folder = os.open(workspace.ml / "models", os.O_RDONLY)
        self._present: set[str] = set()  # The names of the models' folders.
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)  # By the same names.
        self.socket_file = SocketFile(workspace.scratch / "model-store")
        relay.serve(self.socket_file.listen(), self._handle)

    def answer(self, path: str, target: str) -> tuple[HTTPStatus, str]:
        """Return the status and the body of the answer to one request."""
        # A TargetModel may have slashes and be long, so its folder is named by a hash.
        name = hashlib.sha256(target.encode()).hexdigest()[:32]
        try:
            with self._locks[name]:
                if path == "/fetch":
                    self._fetch(target, name)
                elif path == "/remove":
                    self._remove(name)
                else:
                    return HTTPStatus.METHOD_NOT_ALLOWED, f"There is no {path} here."
        except NotFound as error:
            return HTTPStatus.NOT_FOUND, str(error)
        except TrainshedError as error:
            return HTTPStatus.BAD_REQUEST, str(error)
        except OSError as error:
            return HTTPStatus.INSUFFICIENT_STORAGE, f"The model cannot be stored: {error.strerror}."
        return HTTPStatus.OK, json.dumps({"model_name": name, "url": f"{self._base}/models/{name}/model"})

    def _fetch(self, target: str, name: str) -> None:
        if not target.strip("/") or "\0" in target or ".." in target.split("/"):
            raise TrainshedError(f"{target!r} is not the name of an archive under {self._prefix}.")
        if name in self._present:
            return
        draft = self._drafts / name
        try:
            self._files.fetch(ModelData(self._prefix.child(target.lstrip("/"))), draft / "model")
            open_to_any_user([draft])
            os.rename(draft, name, dst_dir_fd=self._models_folder)
        finally:
            remove_tree(draft)
        self._present.add(name)

    def _remove(self, name: str) -> None:
        self._present.discard(name)
        draft = self._drafts / name
        with suppress(FileNotFoundError):
            os.rename(name, draft, src_dir_fd=self._models_folder)
        remove_tree(draft)

    def _handle(self, client: socket.socket) -> None:
        """Answer the requests of one connection. Creating a BaseHTTPRequestHandler does that."""
        store = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self) -> None:
                target = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
                status, text = store.answer(self.path, target)
                body = text.encode(errors="backslashreplace")
                self.send_response_only(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        Handler(request=client, client_address=("service", 0), server=None)  # type: ignore[arg-type]
