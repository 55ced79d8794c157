"""`python -m _trainshed_server` serves the model that the SAGEMAKER_* variables describe."""

from __future__ import annotations

import gc
import io
import logging
import os
import socket
import sys

from _trainshed_server.frameworks import import_framework
from _trainshed_server.settings import Settings
from _trainshed_server.supervisor import Supervisor


def main() -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)
    settings = Settings()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", level=settings.log_level)
    # Importing the framework makes many objects and little garbage, so collecting meanwhile would waste time.
    # `freeze` then keeps the collector from writing to those objects, so the forked workers go on sharing their memory.
    gc.disable()
    framework = import_framework(settings)
    gc.freeze()
    gc.enable()
    return Supervisor(settings, framework, _listen(settings)).run()


def _listen(settings: Settings) -> socket.socket:
    if settings.socket_path:
        listener = socket.socket(socket.AF_UNIX)
        _bind_to_path(listener, settings.socket_path)
    else:
        listener = socket.socket()
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Its connections inherit this.
        listener.bind(("127.0.0.1", settings.port))
    listener.listen(socket.SOMAXCONN)
    return listener


def _bind_to_path(listener: socket.socket, path: str) -> None:
    """Bind from within the socket's folder, since a Unix socket's path may have only about 100 bytes."""
    folder, name = os.path.split(os.path.abspath(path))
    previous = os.getcwd()
    os.chdir(folder)
    if os.path.lexists(name):
        os.unlink(name)
    listener.bind(name)
    os.chdir(previous)


if __name__ == "__main__":
    sys.exit(main())
