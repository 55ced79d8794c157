"""The APIs of a service that is never started, for tests that only read their tables of routes."""

import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from trainshed.model.settings.listening import Listening
from trainshed.service.core import Service
from trainshed.system.home import Home
from trainshed.wire.apis import Apis


@contextmanager
def idle_apis():
    with tempfile.TemporaryDirectory() as folder:
        service = Service(Home(Path(folder)), "http://127.0.0.1:0", Listening(), outer_port=None)
        with closing(service.store.database):
            yield Apis(service)
