"""Fetches a model's data and code into a container's /opt/ml.

`server.py` does so before a server starts, and `model_store.py` for each model of a multi-model container.
"""

import os
from pathlib import Path

from trainshed.agent.control.reporter import Reporter
from trainshed.agent.inputs.archives import unpack
from trainshed.agent.inputs.code import fetch_code
from trainshed.agent.inputs.local_inputs import copy_folder
from trainshed.agent.inputs.selection import Selector, hint_for_missing
from trainshed.agent.transfer.base import ListedFile, Transfer
from trainshed.model.data.locations import LocalLocation, S3Location
from trainshed.model.data.prefix import local_names
from trainshed.model.errors import NotFound
from trainshed.model.inference.servers import ModelData
from trainshed.model.jobs.spec import Channel
from trainshed.model.plans.plan import PlannedContainer
from trainshed.system.workspace import Workspace


class ModelFiles:
    """Fetches files for one container."""

    def __init__(self, workspace: Workspace, transfer: Transfer, reporter: Reporter) -> None:
        self._workspace = workspace
        self._transfer = transfer
        self._reporter = reporter

    def fetch_all(self, container: PlannedContainer) -> None:
        """Fill the container's /opt/ml. Raises TrainshedError."""
        for path, data in container.data.items():
            self.fetch(data, self._workspace.host_path(path))
        if container.code:
            fetch_code(container.code, self._workspace, self._transfer, what="The model's code")

    def fetch(self, data: ModelData, folder: Path) -> None:
        """Put the data in `folder`. The data may be a folder or a tar.gz archive, on this machine or in S3.

        Raises NotFound if it is missing, and TrainshedError if it is damaged.
        """
        folder.mkdir(parents=True, exist_ok=True)
        source = data.location
        if isinstance(source, LocalLocation) and not os.path.exists(source.path):
            raise NotFound(f"Could not find model data at {source}.", "Check the path.")
        if isinstance(source, LocalLocation) and os.path.isdir(source.path):
            copy_folder(Path(source.path), folder, home=self._workspace.home)
        elif not data.is_archive:
            # Uncompressed data is listed and fetched in the same way as a training job's channel.
            selector = Selector(self._transfer, self._reporter, self._workspace)
            selection = selector.select(Channel(name="model", source=source), folder_only=True)
            names = local_names(selection.prefix, [stored.name for stored in selection.objects])
            self._transfer.fetch_into(folder, selection.objects, names, may_share=False)
        elif isinstance(source, LocalLocation):
            unpack(Path(source.path), folder, self._workspace, str(source), what="The model")
        else:
            archive = self._workspace.scratch / f"model-{os.urandom(4).hex()}.tar.gz"
            try:
                # The archive is only read, so it may be a hard link to the stored object.
                self._transfer.fetch(self._find(source), archive, may_share=True)
                unpack(archive, folder, self._workspace, str(source), what="The model")
            finally:
                archive.unlink(missing_ok=True)

    def _find(self, location: S3Location) -> ListedFile:
        """Return the object with exactly this key. Raises NotFound, with a hint that names objects near it."""
        stored = next(self._transfer.list(location), None)
        if stored is None or stored.name != location.key:
            hint = hint_for_missing(location, self._transfer)
            raise NotFound(f"Could not find model data at {location}.", hint)
        return stored
