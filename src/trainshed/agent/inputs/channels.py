"""Puts each of a job's input channels in place, with as little copying as it can.

`staging.py` calls `Channels.stage_all`, which returns the mounts for the sandbox to make. There are two kinds. A bind
shows a folder at another path. An overlay does too, but sends the job's writes elsewhere, so the originals never
change. Either kind hides whatever the job's own folder has at that path.

- A channel with a FileSystemDataSource gets a bind.
- A channel in Pipe mode gets FIFOs (pipe_mode.py and pipe_contents.py).
- S3 objects are gathered in a folder, as hard links to the store's own files where that is possible. A local
  folder is used as it is, unless it is cheap to copy. The job then sees that folder through an overlay. FastFile
  mode is read-only, so it usually needs only a bind.
- Where nothing can be mounted, or a mount would hide something, the files are copied into the job's own
  folder.

A user can edit a file that was not copied while the job reads it. Such files are "watched": their state is noted
as they are staged, and `Channels.describe_changes` later names those that differ from it.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from trainshed.agent.control.reporter import Reporter
from trainshed.agent.inputs.local_inputs import (
    SharedFiles,
    copy_folder,
    copy_mode_and_times,
    folder_holding,
    is_cheap_to_copy,
)
from trainshed.agent.inputs.mounts import input_mount, mounts_with_links
from trainshed.agent.inputs.pipe_contents import PipeContents
from trainshed.agent.inputs.pipe_mode import Pipe
from trainshed.agent.inputs.selection import Selection, Selector, check_local_source
from trainshed.agent.isolation.api import Bind, Mount, Overlay
from trainshed.agent.transfer.base import ListedFile, Transfer
from trainshed.model.data.locations import LocalLocation, Location
from trainshed.model.data.manifest import host_share
from trainshed.model.data.prefix import is_within, local_names
from trainshed.model.errors import TrainshedError, is_disk_full
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.events import MAX_STAGED_NAMES
from trainshed.model.jobs.spec import Channel, InputMode
from trainshed.model.plans.plan import HostPlan, Input
from trainshed.system.files import walk
from trainshed.system.folder_state import FolderState, read_folder_state
from trainshed.system.workspace import Workspace


class StagedChannel(NamedTuple):
    """An input that is ready. Without mounts, its files are in the job's own folder."""

    mounts: list[Mount]
    names: tuple[str, ...]  # The first few files.
    # The size of the mounted files. It is 0 for a file system, a pipe, or a copy in the job's own folder.
    shared_bytes: int
    folder: FolderState | None = None  # Of a local folder, as it was when the job started.
    version: str = ""  # Differs when the data does.

    @property
    def is_empty(self) -> bool:
        """Whether the input is known to consist only of files of 0 bytes."""
        # `shared_bytes` is measured only for an overlay or a read-only bind. A writable bind has 0 whatever it holds.
        size_is_known = any(isinstance(mount, Overlay) or not mount.writable for mount in self.mounts)
        return size_is_known and bool(self.names) and self.shared_bytes == 0


class Channels:
    """Stages a host's inputs. `overlays` says whether the job can be given overlay mounts.

    In the methods, `planned` is one input of the plan: a channel, and the `path` at which the job will see it.
    `folder` is the job's own folder for that path, on this host. `layers` is a new folder out of the job's sight, for
    the input's gathered files and for what the job writes over them.
    """

    def __init__(
        self, plan: HostPlan, workspace: Workspace, transfer: Transfer, reporter: Reporter, *, overlays: bool
    ) -> None:
        self._plan = plan
        self._workspace = workspace
        self._transfer = transfer
        self._reporter = reporter
        self._overlays = overlays
        self._selector = Selector(transfer, reporter, workspace)
        # The watched files of each channel, as they were when it was staged.
        self._shared_files: dict[str, SharedFiles] = defaultdict(SharedFiles)

    def stage_all(self) -> dict[str, StagedChannel]:
        """Stage every input, and return each by its channel's name, in the plan's order."""
        staged: dict[str, StagedChannel] = {}
        mounted: list[str] = []
        for number, planned in enumerate(sorted(self._plan.inputs, key=_staging_order)):
            result = self._stage_or_fail(planned, layers=self._workspace.layers / str(number))
            if result.mounts:
                mounted.append(planned.path)
            elif any(is_within(planned.path, outer) for outer in mounted):
                # It was copied, and the mount of the input around it would hide the copy. So bind that on top.
                own_folder = Bind(self._workspace.host_path(planned.path), Path(planned.path), writable=True)
                result = result._replace(mounts=[own_folder])
            staged[planned.channel.name] = result
        return {each.channel.name: staged[each.channel.name] for each in self._plan.inputs}

    def describe_changes(self) -> str:
        """Return a message that names the input files that were altered under the job, or an empty text."""
        # The service and the job's checkpoints write to these folders, which an input may contain.
        ignored_folders = [str(self._workspace.home.resolve())]
        if self._plan.checkpoints:
            saved = _name_for_user(self._plan.checkpoints.location)
            ignored_folders += [saved, os.path.realpath(saved)]
        for channel, files in self._shared_files.items():
            if changed := files.describe_changes(ignored_folders):
                return (
                    f"The channel {channel} changed while the job read it: {changed}. The job may have worked"
                    " on two versions of its data. What it saved is kept. Run it again and leave the files"
                    " alone, or set copy_local_channels = true in config.toml."
                )
        return ""

    def _stage_or_fail(self, planned: Input, layers: Path) -> StagedChannel:
        """Do as `_stage` does, and turn its errors into the attempt's failure, in SageMaker's words."""
        channel = planned.channel
        try:
            return self._stage(planned, layers)
        except OSError as error:
            if is_disk_full(error):
                problem = TrainshedError("Insufficient disk space.", f"Free some in {self._workspace.home}.")
                raise _download_failed(channel, problem, EndingKind.DISK_FULL) from None
            raise _download_failed(channel, TrainshedError(f"{error}.", "Check the source.")) from None
        except AttemptFailed:
            raise
        except TrainshedError as error:
            raise _download_failed(channel, error) from None

    def _stage(self, planned: Input, layers: Path) -> StagedChannel:
        """Stage one input, in the way that suits its mode and its source."""
        channel = planned.channel
        if channel.mode is InputMode.PIPE:
            return self._stage_pipe(planned, layers)
        folder = self._workspace.host_path(planned.path)
        folder.mkdir(parents=True, exist_ok=True)
        if not isinstance(channel.source, LocalLocation):
            return self._stage_objects(planned, layers, folder)
        source = Path(channel.source.path)
        if channel.file_system:
            return _stage_file_system(planned, source)
        is_split_among_hosts = channel.sharded and len(self._plan.hosts) > 1
        is_whole_folder = source.is_dir() and not channel.manifest and not is_split_among_hosts
        if is_whole_folder:
            return self._stage_folder(planned, source, layers, folder)
        return self._stage_objects(planned, layers, folder)

    def _stage_pipe(self, planned: Input, layers: Path) -> StagedChannel:
        """Fetch what this host will read, and start to feed it into the channel's FIFOs."""
        channel = planned.channel
        selection = self._selector.select(channel, folder_only=False)
        contents = PipeContents(planned, selection)
        paths = self._fetch_for_pipe(channel, contents.needed_objects(), layers)
        # Given an epoch's number, this yields what that epoch's FIFO carries.
        epoch_pieces = partial(contents.pieces, paths=paths)
        Pipe(channel, self._workspace.host_path(planned.path), epoch_pieces, self._reporter).start()
        return StagedChannel(mounts=[], names=(), shared_bytes=0, version=selection.digest())

    def _fetch_for_pipe(
        self, channel: Channel, needed: set[ListedFile], layers: Path
    ) -> dict[ListedFile, str]:
        """Have each needed object on this host's disk, and return its path there."""
        # A local file is read where it is, and its `handle` is that path.
        paths = {each: each.handle for each in needed if isinstance(each.location, LocalLocation)}
        # The others are fetched into `layers`, with numbers for names.
        fetched = [(each, f"{layers}/{number}") for number, each in enumerate(needed - paths.keys())]
        layers.mkdir(parents=True)
        self._transfer.fetch_all(fetched, may_share=True)  # With `may_share`, a hard link will do for a copy.
        paths.update(fetched)
        for stored in filter(_is_editable, paths):
            self._watch(channel, stored, paths[stored])
        return paths

    def _stage_objects(self, planned: Input, layers: Path, folder: Path) -> StagedChannel:
        """Stage an input that is a list of objects: behind a mount where possible, and else copied into `folder`."""
        channel = planned.channel
        # With `folder_only`, the prefix `train` selects train/a.csv, but not train2/a.csv.
        folder_only = channel.mode is InputMode.FAST_FILE or planned.is_code
        selection = self._selector.select(channel, folder_only=folder_only)
        objects, names = _objects_for_host(planned, selection)
        first_names = _first_shown(name for name in names if name and not name.endswith("/"))
        # If this input has files where another one lies inside it, the two are merged by copying.
        overlaps_inner_input = any(
            is_within(name, inner) for inner in self._inner_inputs(planned) for name in names
        )
        if overlaps_inner_input or not self._can_mount(planned):
            self._transfer.fetch_into(folder, objects, names, may_share=False)
            return StagedChannel(mounts=[], names=first_names, shared_bytes=0, version=selection.digest())
        gathered = self._gather(channel, objects, names, new_folder=layers / "objects")
        return StagedChannel(
            mounts=[input_mount(planned, (gathered,), layers)],
            names=first_names,
            shared_bytes=sum(stored.size for stored in objects),
            version=selection.digest(),
        )

    def _gather(
        self, channel: Channel, objects: Sequence[ListedFile], names: Sequence[str], new_folder: Path
    ) -> Path:
        """Return a folder that has the objects under these names, in the first way that applies.

        1. If some are files that the user could edit, and copying is cheap or asked for, copy all into `new_folder`.
        2. If the user has a folder with just these files, return that.
        3. Fill `new_folder`, with hard links where possible.
        """
        new_folder.mkdir(parents=True)
        editable = [
            (stored, name) for stored, name in zip(objects, names, strict=True) if _is_editable(stored)
        ]
        paths = [stored.handle for stored, _ in editable]  # A `handle` is a path on the disk.
        size_bytes = sum(each.size for each in objects)
        must_copy = self._plan.config.copy_local_channels
        if editable and (must_copy or is_cheap_to_copy(paths, size_bytes, new_folder)):
            self._transfer.fetch_into(new_folder, objects, names, may_share=False)
            for stored, name in editable:
                copy_mode_and_times(stored.handle, new_folder / name)
            return new_folder
        folder = folder_holding(objects, names)
        if folder is None:
            folder = new_folder
            self._transfer.fetch_into(new_folder, objects, names, may_share=True)
        for stored, name in editable:
            self._watch(channel, stored, f"{folder}/{name}")
        return folder

    def _stage_folder(self, planned: Input, source: Path, layers: Path, folder: Path) -> StagedChannel:
        """Stage the whole local folder `source`: behind a mount where possible, and else copied into `folder`."""
        check_local_source(source)
        overlaps_inner_input = any(os.path.lexists(source / inner) for inner in self._inner_inputs(planned))
        must_copy = self._plan.config.copy_local_channels
        if self._can_mount(planned) and not overlaps_inner_input and not must_copy:
            return self._mount_folder(planned, source.resolve(), layers)
        # `whole` makes a broken link an error. In a folder of code, such a link is only left out.
        copy_folder(source, folder, home=self._workspace.home, whole=not planned.is_code)
        state = read_folder_state(source)
        return StagedChannel(
            mounts=[], names=first_files(folder), shared_bytes=0, folder=state, version=state.digest
        )

    def _mount_folder(self, planned: Input, source: Path, layers: Path) -> StagedChannel:
        """Mount a copy of a local folder, or else the folder itself.

        The copy is made if that is cheap and the folder has no symbolic links. Otherwise the files are watched.
        """
        files = SharedFiles()
        state = read_folder_state(source, on_file=files.add)
        layers.mkdir(parents=True)
        if not state.links and is_cheap_to_copy(files.paths, state.size_bytes, layers):
            # If a file cannot be copied, mount the originals, so that only a script that reads it meets the error.
            with suppress(OSError):
                copy_folder(source, layers / "copy", home=self._workspace.home)
                return _mounted_folder([input_mount(planned, (layers / "copy",), layers)], state)
        for linked in _linked_outside_folders(source, state.links):  # The job reads their files too.
            read_folder_state(linked, on_file=files.add)
        self._shared_files[planned.channel.name] = files
        return _mounted_folder(mounts_with_links(planned, source, state.links, layers), state)

    def _can_mount(self, planned: Input) -> bool:
        """Return whether the input may be mounted. Code never is, and nor is anything without overlays."""
        if not self._overlays or planned.is_code:
            return False
        if os.listdir(self._workspace.host_path(planned.path)):
            return False  # A mount would hide what has been put there already.
        if any(other is not planned and other.path == planned.path for other in self._plan.inputs):
            return False  # Of two mounts at one path, the job would see only one.
        # The agent uploads an output from the job's own folder, and would miss what the job wrote to an overlay.
        is_in_an_output = any(Path(planned.path).is_relative_to(output.path) for output in self._plan.outputs)
        return not is_in_an_output

    def _inner_inputs(self, planned: Input) -> list[str]:
        """Return the paths of the inputs that lie inside this one, relative to it."""
        prefix = f"{planned.path}/"
        return [each.path.removeprefix(prefix) for each in self._plan.inputs if each.path.startswith(prefix)]

    def _watch(self, channel: Channel, stored: ListedFile, path: str) -> None:
        """Remember the file at `path` as it is now, so that `describe_changes` notices an edit."""
        self._shared_files[channel.name].add(path, os.stat(path), _name_for_user(stored.location))


def first_files(folder: Path) -> tuple[str, ...]:
    """Return the names of the folder's first few files, fit to be shown."""
    return _first_shown(name for name, entry in walk(folder) if not entry.is_dir())


def _staging_order(planned: Input) -> tuple[bool, int]:
    """Return a sort key that puts pipes first, and outer folders before inner ones.

    `_can_mount` then sees the FIFOs, and the copied files of an outer input, that a mount would hide.
    """
    return planned.channel.mode is not InputMode.PIPE, planned.path.count("/")


def _stage_file_system(planned: Input, source: Path) -> StagedChannel:
    """Bind `source`, the local folder that stands for the channel's FileSystemDataSource."""
    channel = planned.channel
    if not source.is_dir():
        raise TrainshedError(f"{channel.file_system} has no folder {source}.", "Check DirectoryPath.")
    bind = Bind(source, Path(planned.path), writable=channel.writable)
    return StagedChannel(mounts=[bind], names=(), shared_bytes=0)


def _objects_for_host(planned: Input, selection: Selection) -> tuple[list[ListedFile], list[str]]:
    """Return the objects that this host gets, and the name of each in the channel's folder."""
    objects = list(dict.fromkeys(selection.objects))  # A manifest may name an object twice.
    names = local_names(selection.prefix, [stored.name for stored in objects])
    pairs = list(zip(objects, names, strict=True))
    if planned.channel.sharded:
        # A key that ends with a slash only marks a folder.
        files = [(stored, name) for stored, name in pairs if not stored.name.endswith("/")]
        pairs = host_share(files, planned.channel, rank=planned.shard, hosts=planned.shard_count)
    return [stored for stored, _ in pairs], [name for _, name in pairs]


def _mounted_folder(mounts: list[Mount], state: FolderState) -> StagedChannel:
    return StagedChannel(
        mounts,
        names=tuple(state.first_files),
        shared_bytes=state.size_bytes,
        folder=state,
        version=state.digest,
    )


def _linked_outside_folders(source: Path, links: Sequence[str]) -> Iterator[Path]:
    """Yield the folders that these links in `source` lead to, except those inside or around `source`."""
    for linked in {os.path.realpath(source / name) for name in links}:
        overlaps_source = is_within(linked, str(source)) or is_within(str(source), linked)
        if os.path.isdir(linked) and not overlaps_source:
            yield Path(linked)


def _is_editable(stored: ListedFile) -> bool:
    """Return whether it is a user's own file. An object in our store never changes."""
    bucket_is_users_folder = stored.link == "folder"  # The user has linked a local folder as this bucket.
    is_users = isinstance(stored.location, LocalLocation) or bucket_is_users_folder
    return is_users and not stored.name.endswith("/")


def _name_for_user(location: Location) -> str:
    """Return what the user calls the location: a path, or a URI."""
    return location.path if isinstance(location, LocalLocation) else str(location)


def _first_shown(names: Iterable[str]) -> tuple[str, ...]:
    """Return the first few names, with an escape for each byte that is not UTF-8."""
    return tuple(name.encode(errors="backslashreplace").decode() for name in islice(names, MAX_STAGED_NAMES))


def _download_failed(
    channel: Channel, error: TrainshedError, kind: EndingKind = EndingKind.SETUP_FAILED
) -> AttemptFailed:
    message = f"Data download failed:{error.message.removesuffix('.')} (channel {channel.name})."
    return AttemptFailed(message, error.hint, kind)
