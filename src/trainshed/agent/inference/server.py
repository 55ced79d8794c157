"""Prepares and starts the server of one of a model's containers, for `host.py`.

The agent reaches the server in one of three ways, and `ContainerServer.connect` hides which.

- Our own server, which stands in for a framework's image, listens on a Unix socket in the workspace.
- Any other server listens on a TCP port in its private network, which `inner_network.py` reaches.
- Where the container engine's networks cannot be joined, the engine publishes that port on 127.0.0.1.
"""

import socket
from functools import partial

from msgspec.structs import replace

from trainshed.agent.control.output_pipe import OutputPipe
from trainshed.agent.inference.client import Connect
from trainshed.agent.inference.inner_network import InnerNetwork
from trainshed.agent.inference.model_files import ModelFiles
from trainshed.agent.inference.sockets import SocketFile, connected, relay_from_port, relay_from_socket_file
from trainshed.agent.inputs.staging import Staging
from trainshed.agent.isolation.container import Container
from trainshed.agent.isolation.init_process import InitProcess
from trainshed.agent.prepare.launch import HostContext
from trainshed.agent.prepare.network.relay import proxy_variables
from trainshed.agent.prepare.preparation import prepare
from trainshed.agent.transfer.base import Transfer
from trainshed.model.inference.servers import ServerAddress
from trainshed.model.plans.plan import ML_ROOT, PlannedContainer
from trainshed.model.plans.serving import SERVER_SOCKET, container_plan, server_port

_PUBLISHED_PORT_NOTICE = (
    "With this engine, the container's port is published on 127.0.0.1, where the machine's other users can reach"
    " it, and the container cannot reach the service's buckets. Podman on Linux has neither limit."
)


class ContainerServer:
    """One container's server, with an /opt/ml and an environment of its own."""

    connect: Connect  # Returns a new connection to the server. `start` sets it.

    def __init__(
        self, context: HostContext, transfer: Transfer, container: PlannedContainer, number: int
    ) -> None:
        """Fetch the model and get its environment ready. Raises TrainshedError.

        `number` is the container's place among the model's containers, counted from 1.
        """
        plan = self._plan = container_plan(context.plan, container)
        workspace = self._workspace = context.workspace.of_container(number)
        self._reporter = context.reporter
        self._container = container
        self.hostname = container.hostname
        self.pipe = OutputPipe(context.reporter)
        workspace.ml.parent.mkdir()
        staging = Staging(plan, context.home, workspace, transfer, context.reporter)
        self._files = ModelFiles(workspace, transfer, context.reporter)
        self._files.fetch_all(container)
        self._launch = prepare(context._replace(plan=plan, workspace=workspace), staging)
        self.isolation = self._launch.isolation
        self._socket_file: SocketFile | None = None
        self.model_store_address = self._open_model_store()

    def start(self) -> None:
        """Start the server, without waiting for it to listen."""
        if isinstance(self.isolation, Container):
            self._start_container(self.isolation)
            return
        if (
            self._container.framework
        ):  # Our own model server stands in for the image's, and listens on a Unix socket.
            self._socket_file = SocketFile(self._workspace.host_path(SERVER_SOCKET))
            self.connect = self._socket_file.connect
        else:
            assert isinstance(self.isolation, InitProcess)
            self.connect = partial(InnerNetwork(self.isolation.pid).connect, server_port(self._plan))
        # A warm start forks the server from a fork server, which has its imports loaded. A cold start does not.
        if why_cold := self._launch.start(self.pipe.writer):
            self._reporter.say(f"The server starts cold. {why_cold}")

    def open_to_service(self) -> ServerAddress:
        """Return where the service reaches the server, which is listening by now."""
        if (
            self._plan.service.is_remote
        ):  # This is a Ray node, so listen on its address that faces the service.
            return relay_from_port(self._plan.service.endpoint, self.connect)
        if self._socket_file:
            return ServerAddress(socket_path=self._socket_file.path())
        return relay_from_socket_file(self._workspace.scratch / "relay", self.connect)

    def close(self) -> None:
        """Pass on the last output, and have the fork server import what this server did, for the next warm start.

        Call this once the server is gone.
        """
        self.isolation.close()
        self.pipe.drain()
        if self._launch.fork_server:
            self._launch.fork_server.teach(self._workspace.sandbox_root)

    def _start_container(self, container: Container) -> None:
        command = self._launch.command
        port = server_port(self._plan)
        if not container.engine.has_local_namespaces:
            self._reporter.notice(_PUBLISHED_PORT_NOTICE)
            container.start(command, self.pipe.writer)
            self.connect = lambda: connected(socket.socket(), ("127.0.0.1", container.published_port(port)))
            return
        if not self._plan.network_isolation:
            command = replace(command, variables=command.variables | proxy_variables())
        # The container is started in steps, so that its network is ready before its command runs.
        container.create(command)
        network = InnerNetwork(container.initialize())
        if not self._plan.network_isolation:
            network.open_ways_out(self._plan)
        self.connect = partial(network.connect, port)
        container.attach(self.pipe.writer)  # This runs the command.

    def _open_model_store(self) -> ServerAddress | None:
        """Start the model store of a multi-model container, and return its address. Any other container has none.

        The store is a small HTTP server in the agent, which fetches a model when the service asks for it.
        """
        if self._container.model_prefix is None:
            return None
        from trainshed.agent.inference.model_store import ModelStore

        base = self._launch.command.variables.get("SAGEMAKER_BASE_DIR", ML_ROOT)
        store = ModelStore(self._container.model_prefix, self._workspace, self._files, base=base)
        if self._plan.service.is_remote:
            return relay_from_port(self._plan.service.endpoint, store.socket_file.connect)
        return ServerAddress(socket_path=store.socket_file.path())
