"""Checks that go wrong in each way, for the test of the runner itself."""

import atexit
import os
import socket

import checks

earlier = []


def raise_an_error():
    earlier.append("error")
    raise KeyError("label")


def send_a_stray_packet():
    """Nothing listens there, in the launcher's own network namespace."""
    earlier.append("packet")
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"?", ("127.0.0.1", 53))


def be_the_third_in_this_process():
    assert earlier == ["error", "packet"]


def crash():
    os._exit(0)


def send_a_stray_packet_at_exit():
    atexit.register(send_a_stray_packet)


checks.serve(globals())
