"""Pid 1 of a test cluster. For each byte on standard input, it sends back a socket of the cluster's network."""

import signal
import socket

signal.signal(signal.SIGCHLD, signal.SIG_IGN)
with socket.socket(fileno=0) as tests:
    while tests.recv(1):
        with socket.socket() as inside:
            socket.send_fds(tests, [b"."], [inside.fileno()])
