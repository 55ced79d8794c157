"""Stands in for sshd, so that the SDKs' MPI scripts find that a host is up.

They test that by logging in with paramiko, an SSH library. So this accepts any log-in, and runs no command.
It listens only in a job's private network. Commands go through ssh.py and shell_server.py.
"""

from __future__ import annotations

import importlib
import logging
import os
import threading
from typing import Any

from .host_group import HostGroup


def main(arguments: list[str]) -> int:
    group = HostGroup.read()
    if not group.workers:
        return 0
    # Listen before the slow import. An early log-in then waits here. If it were refused, the other host would
    # try again only after 5 s.
    listener = group.listen(22)
    paramiko = importlib.import_module("paramiko")
    logging.disable()  # Keeps paramiko's messages out of the job's log.
    key = paramiko.ECDSAKey.generate()
    os.makedirs(os.path.expanduser("~/.ssh"), exist_ok=True)
    key.write_private_key_file(os.path.expanduser("~/.ssh/id_ecdsa"))  # A client with no key does not try.

    class Server(paramiko.ServerInterface):  # type: ignore[name-defined,misc]
        def get_allowed_auths(self, username: str) -> str:
            return "publickey"

        def check_auth_publickey(self, username: str, key: Any) -> Any:
            return paramiko.AUTH_SUCCESSFUL

    while True:
        transport = paramiko.Transport(listener.accept()[0])
        transport.add_server_key(key)
        # Given an event, this returns at once, and paramiko serves the client in a thread.
        transport.start_server(event=threading.Event(), server=Server())
