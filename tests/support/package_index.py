"""A cache and a package index of a test's own, for choosing and building environments."""

import contextlib
import http.server
import json
import sys
import threading

from support.wheels import make_venv, make_wheel, offline_variables
from trainshed.agent.environments.choose import choose_environment
from trainshed.agent.environments.images.catalog import recipe_for
from trainshed.agent.environments.images.recipe import package_name
from trainshed.agent.environments.interpreter import inspect_interpreter
from trainshed.model.images.names import parse_image
from trainshed.model.plans.plan import EnvironmentRequest

PYTHON = f"3.{sys.version_info.minor}"
SKLEARN = f"registry/sagemaker-scikit-learn:1.4-2-py3{sys.version_info.minor}-cpu"


class Machine:
    def __init__(self, folder):
        self.folder, self.cache, self.wheels, self.said = folder, folder / "cache", folder / "wheels", []
        self.wheels.mkdir()
        self.variables = offline_variables(self.wheels)
        self.upload_dates = {}  # By file name. The others date from 2000.
        self.before_download = None  # Called with the name of each wheel that the index is asked for.

    def choose(self, image=SKLEARN, may_build=True, gpus=(), **fields):
        request = EnvironmentRequest(image=image, **{"brings_code": True, **fields})
        return choose_environment(
            request,
            cache=self.cache,
            variables=self.variables,
            say=self.said.append,
            gpus=gpus,
            may_build=may_build,
        )

    def publish(self, name, *versions, uploaded=None, **fields):
        wheels = [make_wheel(self.wheels, name, version, **fields) for version in versions or ["1.0"]]
        if uploaded:
            self.upload_dates.update({wheel.name: uploaded for wheel in wheels})
        return wheels

    def publish_image(self, image=SKLEARN, without=()):
        """Publish a tiny wheel for each package that the image's recipe names."""
        recipe = recipe_for(parse_image(image))
        versions = dict.fromkeys(map(package_name, recipe.companions), "1.0") | recipe.pins
        for requirement in (*recipe.frameworks, *recipe.companions):
            if version := requirement.partition("==")[2]:
                versions[package_name(requirement)] = version.split()[0].replace("*", "0")
        for name, version in versions.items():
            if name not in without:
                self.publish(name, version)

    def caller(self, **versions):
        wheels = [make_wheel(self.folder / "private", name, version) for name, version in versions.items()]
        return make_venv(self.folder / "caller", *wheels)

    def packages(self, environment):
        return inspect_interpreter(environment.interpreter, self.cache).versions

    @contextlib.contextmanager
    def serving_index(self):
        """Offer the wheels over HTTP, with upload dates, as PyPI does."""
        handler = type("Handler", (_IndexHandler,), {"machine": self})
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            self.variables = {
                "PIP_CONFIG_FILE": "/dev/null",
                "PIP_INDEX_URL": f"http://127.0.0.1:{server.server_port}/simple",
                "UV_PYTHON_DOWNLOADS": "never",
            }
            try:
                yield
            finally:
                server.shutdown()


class _IndexHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        folder, name = self.path.strip("/").split("/")
        if folder == "simple":
            self._send(self._listing(name), "application/vnd.pypi.simple.v1+json")
            return
        if self.machine.before_download:
            self.machine.before_download(name)
        self._send((self.machine.wheels / name).read_bytes(), "application/zip")

    def do_HEAD(self):
        self._send(b"", "application/zip")  # It offers no ranges, so uv asks for the whole file.

    def _listing(self, project):
        files = [
            {
                "filename": wheel.name,
                "url": f"/files/{wheel.name}",
                "hashes": {},
                "size": wheel.stat().st_size,
                "upload-time": f"{self.machine.upload_dates.get(wheel.name, '2000-01-01')}T00:00:00Z",
            }
            for wheel in self.machine.wheels.glob(f"{project.replace('-', '_')}-*.whl")
        ]
        return json.dumps({"meta": {"api-version": "1.1"}, "name": project, "files": files}).encode()

    def _send(self, body, content_type):
        with contextlib.suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
