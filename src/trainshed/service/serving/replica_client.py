"""What the proxy knows of one replica: its HTTP clients, its load and its health.

A `ReplicaClient` has a `ContainerClient` for each of the model's containers. A multi-model replica has one more for
its model store, the server in its agent that fetches models.
"""

import time

from trainshed.model.inference.endpoints.records import Replica
from trainshed.model.inference.models import Model
from trainshed.model.inference.servers import ServerAddress
from trainshed.service.serving.container_client import ContainerClient
from trainshed.service.serving.multi_model import LoadedModels

MAX_TIMEOUTS_IN_A_ROW = 3
UNREACHABLE_PAUSE_S = 0.25


class ReplicaClient:
    """A replica that has been ready, with what the proxy knows of it."""

    def __init__(
        self,
        record: Replica,
        model: Model,
        addresses: tuple[ServerAddress, ...],
        model_store: ServerAddress | None,
    ) -> None:
        self.record = record
        self.model = model
        self.containers = [
            ContainerClient(container.hostname, address)
            for container, address in zip(model.containers, addresses, strict=True)
        ]
        self._model_store = ContainerClient("the model store", model_store) if model_store else None
        self._loaded_models: dict[int, LoadedModels] = {}  # By the container's index.
        self.in_flight = 0  # How many requests it is serving now.
        # Whether it has ever answered a request. If so, its end resets the count of crashes in a row.
        self.has_answered = False
        self.unreachable_until = 0.0  # It is passed over until then, by the monotonic clock.

    @property
    def is_hung(self) -> bool:
        """Whether it lets requests time out, although it may still answer /ping."""
        return any(each.timeouts_in_a_row >= MAX_TIMEOUTS_IN_A_ROW for each in self.containers)

    def loaded_models(self, index: int) -> LoadedModels:
        """Return the models in the multi-model container with this index."""
        if index not in self._loaded_models:
            assert self._model_store is not None
            self._loaded_models[index] = LoadedModels(self.containers[index], self._model_store)
        return self._loaded_models[index]

    def pass_over(self) -> None:
        """Send it no request for a moment. If it is dead, its job will have ended by then."""
        self.unreachable_until = time.monotonic() + UNREACHABLE_PAUSE_S
