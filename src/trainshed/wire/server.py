"""The service's process, which the keeper starts.

Its arguments are the home's path, the `Listening` settings as JSON, and then file descriptors: a pipe to the
keeper, the loopback socket, and the socket for other machines if there is one.
"""

import asyncio
import gc
import logging
import os
import signal
import socket
import sqlite3
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from trainshed.model.errors import TrainshedError
from trainshed.model.settings.listening import Listening
from trainshed.service.core import Service
from trainshed.service.process import watchdog
from trainshed.store.soundness import explain, require_database
from trainshed.system.home import Home, write_private
from trainshed.system.origin import own_origin
from trainshed.wire.apis import Apis
from trainshed.wire.app import Dispatcher, serve
from trainshed.wire.http.connections import LimitedSite, raise_descriptor_limit


async def _serve(home: Home, listening: Listening, keeper_pipe: int, listeners: list[socket.socket]) -> int:
    """Run the service until it is told to exit, and return the exit code.

    The keeper reads "ready" from `keeper_pipe`, or why the service could not start.
    """
    local, *outer = listeners  # `outer` holds the socket for other machines, or is empty.
    endpoint = "http://{}:{}".format(*local.getsockname())
    # This comes before the service starts any process, so that none inherits the pipe.
    heartbeat_pipe = watchdog.take_heartbeat_pipe()
    origin = own_origin(home)
    try:
        require_database(home)
        outer_port = outer[0].getsockname()[1] if outer else None
        service = Service(home, endpoint, listening, outer_port)
        await service.start()
    except (TrainshedError, OSError, sqlite3.Error) as error:
        os.write(keeper_pipe, _describe_start_failure(home, error).encode(errors="replace"))
        return 1
    with suppress(OSError):  # A full disk must not keep the service from starting.
        # Records on which machine, and from which installed code, this service runs.
        write_private(home.origin, origin._asdict())
    if heartbeat_pipe is not None:
        _keep_beating(heartbeat_pipe)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, service.should_exit.set)
    dispatcher = Dispatcher(service.store, service.config, service.ledger, Apis(service))
    runner = await serve(dispatcher, local)
    for listener in outer:
        context = service.addresses.tls.context if service.addresses.tls else None
        await LimitedSite(runner, listener, context).start()
    gc.freeze()  # Later garbage collections need not look at all that start-up has made.
    os.write(keeper_pipe, b"ready")
    os.close(keeper_pipe)
    await service.should_exit.wait()
    await runner.cleanup()
    await service.close()
    return 0


def _keep_beating(pipe: int) -> None:
    """Tell the keeper, now and at intervals, that the event loop still runs."""
    watchdog.beat(pipe)
    asyncio.get_running_loop().call_later(watchdog.BEAT_INTERVAL_S, _keep_beating, pipe)


def _describe_start_failure(home: Home, error: Exception) -> str:
    if isinstance(error, sqlite3.Error):
        return str(explain(home, error))
    if isinstance(error, OSError):
        return f"Cannot open {home.root}: {error}."
    return str(error)


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    os.umask(0o022)
    raise_descriptor_limit()
    root, listening_json, keeper_pipe, *descriptors = sys.argv[1:]
    listening = msgspec.json.decode(listening_json, type=Listening)
    listeners = [socket.socket(fileno=int(each)) for each in descriptors]
    code = asyncio.run(_serve(Home(Path(root)), listening, int(keeper_pipe), listeners))
    if listening.ray:
        os._exit(code)  # Ray's exit handlers hang while the cluster's head node is out of reach.
    sys.exit(code)
