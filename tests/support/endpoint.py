"""The HTTP endpoint and the object store alone, on a thread, for tests that must reach inside them."""

import asyncio
import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace

from botocore.config import Config

from support.boto import boto_client
from trainshed.store.database import Database
from trainshed.store.keys import Keys
from trainshed.store.objects.object_store import Objects
from trainshed.store.records.results import ResultTable
from trainshed.wire import app
from trainshed.wire.apis import Apis


class Endpoint:
    def __init__(self, folder):
        self.folder = folder
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.run(self._start())

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)

    def call(self, function, *arguments):
        """Run a function on the loop's thread, which alone may use the database."""

        async def call():
            return function(*arguments)

        return self.run(call())

    def client(self, name, key=None):
        key = key or self._owner
        config = Config(retries={"total_max_attempts": 1}, proxies={})
        return boto_client(name, key.access_key_id, key.secret, endpoint_url=self.endpoint, config=config)

    def files(self):
        return [path for path in (self.folder / "objects").rglob("*") if path.is_file()]

    def stop(self):
        self.run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        database = Database(self.folder / "index.db")
        self.store = SimpleNamespace(
            database=database,
            keys=Keys(database),
            objects=Objects(database, self.folder / "objects"),
            results=ResultTable(database),
        )
        self.config = SimpleNamespace(region="us-east-1", job_key_allows=())
        apis = Apis(SimpleNamespace(store=self.store))
        dispatcher = app.Dispatcher(self.store, SimpleNamespace(current=self.config), ledger=None, apis=apis)
        self._owner = self.store.keys.owner()
        self.connection = self._owner  # The key that support.s3 signs with.
        listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.runner = await app.serve(dispatcher, listener)

    async def _stop(self):
        await self.runner.cleanup()
        lingering = asyncio.all_tasks() - {asyncio.current_task()}
        for task in lingering:
            task.cancel()
        await asyncio.gather(*lingering, return_exceptions=True)
        self.store.database.close()


@contextmanager
def running_endpoint(folder):
    endpoint = Endpoint(folder)
    try:
        yield endpoint
    finally:
        endpoint.stop()
