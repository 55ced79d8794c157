"""Says what a host reads from a channel in Pipe mode in each epoch, which is one pass over the data.

A channel is a series of entries. An entry is an object, or with an augmented manifest, a line of that manifest. The
entries may be split among the hosts, and shuffled anew for each epoch. `channels.py` fetches the objects that this
host needs, and `pipe_mode.py` writes each epoch's pieces to a FIFO.
"""

from collections.abc import Iterator, Mapping, Sequence

from trainshed.agent.inputs.pipe_mode import Piece
from trainshed.agent.inputs.selection import Selection
from trainshed.agent.transfer.base import ListedFile
from trainshed.model.data.manifest import host_share
from trainshed.model.plans.plan import Input


class PipeContents:
    """One host's part of a channel.

    An entry is given as an index: into `_lines` if there is an augmented manifest, and otherwise into `_objects`.
    """

    def __init__(self, planned: Input, selection: Selection) -> None:
        self._planned = planned
        self._objects = selection.objects
        self._lines = selection.lines  # Of an augmented manifest, if there is one.

    def needed_objects(self) -> set[ListedFile]:
        """Return the objects that this host may read in any epoch."""
        channel = self._planned.channel
        # Without shuffling, a host's shard is the same in each epoch. With it, the host may get any entry.
        has_fixed_shard = channel.sharded and channel.shuffle_seed is None
        entries = self._host_entries(epoch=0) if has_fixed_shard else self._all_entries()
        return {each for each in self._contents(entries) if isinstance(each, ListedFile)}

    def pieces(self, epoch: int, paths: Mapping[ListedFile, str]) -> Iterator[Piece]:
        """Yield an epoch's contents for `pipe_mode.py`. `paths` says where each needed object is on this host.

        A manifest's value is yielded as it is. An object is yielded as its path, and its URI for error messages.
        """
        for each in self._contents(self._host_entries(epoch)):
            yield each if isinstance(each, bytes) else (paths[each], str(each.location))

    def _host_entries(self, epoch: int) -> Sequence[int]:
        """Return the entries that this host reads in an epoch, in order: all, or its shard of a sharded channel."""
        planned = self._planned
        return host_share(
            self._all_entries(), planned.channel, rank=planned.shard, hosts=planned.shard_count, epoch=epoch
        )

    def _all_entries(self) -> Sequence[int]:
        if self._lines:
            return range(len(self._lines))
        # A key that ends with a slash only marks a folder.
        return [index for index, stored in enumerate(self._objects) if not stored.name.endswith("/")]

    def _contents(self, entries: Sequence[int]) -> Iterator[ListedFile | bytes]:
        """Yield the object of each entry, or the fields of its line.

        The line `{"image-ref": "s3://b/1.jpg", "label": 7}` gives the object 1.jpg, and then the value b"7".
        """
        objects = self._objects
        lines = self._lines
        if not lines:
            for entry in entries:
                yield objects[entry]
            return
        for entry in entries:
            for field in lines[entry]:  # A field is a value, or the index of an object that the line names.
                yield field if isinstance(field, bytes) else objects[field]
