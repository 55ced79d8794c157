"""A worker: a fork of the supervisor that loads the model, and then answers one request at a time.

The two talk over a pair of sockets, the channel:

1. The worker reports LOADED, or a failure.
2. The supervisor sends it a client's connection, as a file descriptor (`lend`).
3. The worker reads the request from that connection, and writes the answer to it.
4. It reports whether the connection can be kept, and waits for the next one.
"""

from __future__ import annotations

import array
import faulthandler
import mmap
import os
import signal
import socket
import struct
import sys
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

from _trainshed_server.exchange import ClientGone, Exchange
from _trainshed_server.frameworks import Model
from _trainshed_server.messages import describe, log_failure

# What a worker tells the supervisor. A failure is followed by its text.
LOADED = b"L"
FAILED = b"F"
OUT_OF_MEMORY = b"M"
KEEP_CONNECTION = b"K"
CLOSE_CONNECTION = b"C"
MAX_REPORT_BYTES = 2048

STACK_SIGNAL = signal.SIGUSR2  # Makes a worker print its stack, before it is killed for hanging.
_DESCRIPTOR_SPACE = socket.CMSG_SPACE(array.array("i").itemsize)
_TIME = struct.Struct("d")


class LastWrite:
    """The time at which a worker last wrote to its client, in memory that it shares with the supervisor."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _TIME.size)  # -1 means no file. A fork shares this memory.

    def mark(self) -> None:
        _TIME.pack_into(self._memory, 0, time.monotonic())

    def time(self) -> float:
        return float(_TIME.unpack_from(self._memory)[0])


def lend(channel: socket.socket, connection: socket.socket) -> None:
    """Send a connection to the worker at the other end of the channel."""
    descriptors = array.array("i", [connection.fileno()])
    # SCM_RIGHTS gives the receiver its own copy of a descriptor. At least one byte of data must go with it.
    channel.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)])


def run(channel: socket.socket, load: Callable[[], Model], last_write: LastWrite) -> NoReturn:
    """Be the worker, in a new fork, until the supervisor closes the channel."""
    status = 1
    try:
        # The supervisor decides when we end, even if the whole group is signalled.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, frame: None)
        faulthandler.enable()
        faulthandler.register(STACK_SIGNAL)
        _reseed()
        model = _load(channel, load)
        if model:
            _serve(channel, model, last_write)
            status = 0
    except ConnectionError:
        pass  # The supervisor is gone.
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def _reseed() -> None:
    """Give this worker random numbers of its own, as a new process would have."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def _load(channel: socket.socket, load: Callable[[], Model]) -> Model | None:
    try:
        model = load()
    except BaseException as error:
        sys.stderr.write(f"The model could not be loaded.\n{traceback.format_exc()}")
        report = OUT_OF_MEMORY if isinstance(error, MemoryError) else FAILED
        channel.sendall((report + describe(error).encode(errors="replace"))[:MAX_REPORT_BYTES])
        return None
    channel.sendall(LOADED)
    return model


def _serve(channel: socket.socket, model: Model, last_write: LastWrite) -> None:
    while True:
        message, ancillary, _, _ = channel.recvmsg(1, _DESCRIPTOR_SPACE)
        if not message:
            return
        _, _, packed_descriptor = ancillary[0]
        descriptor = array.array("i", packed_descriptor)[0]
        os.set_inheritable(descriptor, False)  # A program that a handler starts must not hold it open.
        with socket.socket(fileno=descriptor) as connection:
            connection.setblocking(True)  # A handler may have set a default timeout.
            is_reusable = _answer(Exchange(connection, last_write.mark), model)
        channel.sendall(KEEP_CONNECTION if is_reusable else CLOSE_CONNECTION)


def _answer(exchange: Exchange, model: Model) -> bool:
    """Answer one request, and return whether the connection can take another."""
    try:
        request = exchange.read_request()
    except OSError:
        return False
    try:
        try:
            if request.method == "GET":  # The supervisor sends us no GET but that of /execution-parameters.
                exchange.send(model.execution_parameters())
            else:
                exchange.send(model.invoke(request))
        except ClientGone:
            raise
        except Exception as error:
            log_failure(request)
            if exchange.is_streaming:
                return False  # Without its last chunk, the client knows that the stream is broken.
            exchange.send(model.error_response(error))
    except ClientGone:
        return False
    return not exchange.close_connection
