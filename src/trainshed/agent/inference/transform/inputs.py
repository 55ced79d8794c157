"""Lists and opens the input objects of one host of a transform job.

The feeder uses this. It is the part of the agent that sends each object's records to the model's server.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from isal import igzip, isal_zlib

from trainshed.agent.inputs.selection import Selector
from trainshed.agent.prepare.launch import HostContext
from trainshed.agent.transfer.base import ListedFile, Transfer
from trainshed.model.data.locations import LocalLocation, Location
from trainshed.model.data.manifest import host_share
from trainshed.model.data.prefix import local_names
from trainshed.model.errors import TrainshedError
from trainshed.model.plans.plan import Input

_NOT_GZIP: tuple[Any, ...] = (igzip.BadGzipFile, isal_zlib.error, EOFError)


class InputObject(NamedTuple):
    """An object to transform."""

    stored: ListedFile
    output_name: str  # Below the job's output path.


class InputObjects:
    """Lists the host's share of the objects, and fetches each only when it is read."""

    def __init__(self, context: HostContext, transfer: Transfer, planned: Input, output: Location) -> None:
        """List the objects. Raises TrainshedError.

        `planned` is the job's input as this host's plan gives it, and `output` is the job's output path.
        """
        self._transfer = transfer
        self._scratch = context.workspace.scratch
        self._is_gzip = planned.channel.gzip
        selector = Selector(transfer, context.reporter, context.workspace)
        selection = selector.select(planned.channel, folder_only=False)
        without_repeats = dict.fromkeys(selection.objects)
        # A name that ends with a slash only marks a folder.
        listed = [stored for stored in without_repeats if not stored.name.endswith("/")]
        names = local_names(selection.prefix, [stored.name for stored in listed])
        everything = [InputObject(stored, f"{name}.out") for stored, name in zip(listed, names, strict=True)]
        # The job's own outputs are left out. Each host lists the input for itself, and one that saw what another
        # had already written would share out the objects differently.
        outputs = {output.child(each.output_name) for each in everything}
        inputs = [each for each in everything if each.stored.location not in outputs]
        if len(inputs) < len(everything):
            context.reporter.notice(
                f"The input includes outputs in {output}, which this job writes. Those are not transformed."
            )
        self.total = len(inputs)  # Of all hosts together, while `own` has this host's.
        self.own = host_share(inputs, planned.channel, rank=planned.shard, hosts=planned.shard_count, epoch=0)

    @contextmanager
    def open(self, source: InputObject) -> Iterator[IO[bytes]]:
        """Yield the object's content, decompressed if the job says so. Raises TrainshedError."""
        with self._open_file(source.stored) as file:
            if not self._is_gzip:
                yield file
                return
            try:
                with igzip.open(file) as content:
                    yield content
            except _NOT_GZIP as error:
                raise TrainshedError(
                    f"It is not a whole gzip file: {error}.", "Check CompressionType."
                ) from None

    def _open_file(self, stored: ListedFile) -> IO[bytes]:
        if isinstance(stored.location, LocalLocation):
            try:
                return open(stored.handle, "rb")  # The handle is its path on the disk.
            except OSError as error:
                raise TrainshedError(f"It cannot be read: {error.strerror}.") from None
        path = self._scratch / f"input-{os.urandom(8).hex()}"
        try:
            self._transfer.fetch(stored, path, may_share=True)  # We only read it, so a hard link will do.
            return path.open("rb")
        finally:
            # An open file stays readable without its name, and frees its space when it is closed.
            path.unlink(missing_ok=True)
