"""Puts a job's input channels in place, without copying where an overlay protects the originals."""

import json
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from trainshed.agent.control.reporter import Reporter
from trainshed.agent.inputs.local_inputs import SharedFiles, is_cheap_to_copy, refuse_broken_link
from trainshed.agent.inputs.pipe_mode import Piece, Pipe
from trainshed.agent.inputs.selection import Selector, check_local_source
from trainshed.agent.isolation.api import Bind, Mount, Overlay
from trainshed.agent.isolation.masks import path_to_show
from trainshed.agent.transfer.local import Stored, Transfer
from trainshed.model.data.locations import LocalLocation, Location
from trainshed.model.data.manifest import host_share
from trainshed.model.data.prefix import is_within, local_names
from trainshed.model.errors import TrainshedError, is_disk_full
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.spec import Channel, InputMode
from trainshed.model.plans.plan import HostPlan
from trainshed.model.plans.planning import REMOTE_BOOTSTRAP_CHANNEL
from trainshed.system.files import copy_file, walk
from trainshed.system.folder_state import FolderState, read_folder_state
from trainshed.system.workspace import Workspace

# Their scripts are run, renamed and given new modes, which a plain folder takes best.
CODE_CHANNELS = frozenset({"code", "sm_drivers", "sm_rf_user_ws", REMOTE_BOOTSTRAP_CHANNEL})
NAMES_KEPT = 100
T = TypeVar("T")


class StagedChannel(NamedTuple):
    mounts: list[Mount]
    names: tuple[str, ...]  # The first few files.
    shared_bytes: int  # What the job sees and its own folder does not hold.
    folder: FolderState | None = None  # Of a local folder, as it was when the job started.
    version: str = ""  # Differs when the data does.


class Channels:
    def __init__(
        self, plan: HostPlan, workspace: Workspace, transfer: Transfer, reporter: Reporter, *, sandboxed: bool
    ) -> None:
        self._plan, self._workspace, self._transfer, self._reporter = plan, workspace, transfer, reporter
        self._sandboxed = sandboxed
        self._data = workspace.ml / "input" / "data"
        self._selector = Selector(transfer, reporter, workspace)
        self._shared_files: dict[str, SharedFiles] = defaultdict(SharedFiles)  # By channel.

    def stage(self, channel: Channel) -> StagedChannel:
        try:
            return self._stage(channel)
        except OSError as error:
            if is_disk_full(error):
                problem = TrainshedError("Insufficient disk space.", f"Free some in {self._workspace.home}.")
                raise _download_failed(channel, problem, EndingKind.DISK_FULL) from None
            raise _download_failed(channel, TrainshedError(f"{error}.", "Check the source.")) from None
        except AttemptFailed:
            raise
        except TrainshedError as error:
            raise _download_failed(channel, error) from None

    def describe_changes(self) -> str:
        """Say which input files were altered while the job read them in place, or return an empty text."""
        own_folders = [str(self._workspace.home.resolve())]
        if self._plan.checkpoints:
            saved = _user_name(self._plan.checkpoints.location)
            own_folders += [saved, os.path.realpath(saved)]
        for channel, files in self._shared_files.items():
            if changed := files.describe_changes(own_folders):
                return (
                    f"The channel {channel} changed while the job read it: {changed}. The job may have trained"
                    " on two versions of its data. What it saved is kept. Run it again and leave the files"
                    " alone, or set copy_local_channels = true in config.toml."
                )
        return ""

    def _stage(self, channel: Channel) -> StagedChannel:
        folder, layers = self._data / channel.name, self._workspace.layers / channel.name
        if channel.mode is InputMode.PIPE:
            return self._stage_pipe(channel, layers)
        folder.mkdir()
        source = Path(channel.source.path) if isinstance(channel.source, LocalLocation) else None
        if source and channel.file_system:
            if not source.is_dir():
                raise TrainshedError(f"{channel.file_system} has no folder {source}.", "Check DirectoryPath.")
            return StagedChannel([Bind(source, _target(channel), channel.writable)], (), 0)
        copies = not self._sandboxed or channel.name in CODE_CHANNELS
        is_whole = not channel.manifest and not (channel.sharded and len(self._plan.hosts) > 1)
        if source and source.is_dir() and is_whole:
            check_local_source(source)
            if not copies and not self._plan.config.copy_local_channels:
                return self._stage_folder(channel, source.resolve(), layers)
            copy_folder(source, folder, home=self._workspace.home, whole=channel.name not in CODE_CHANNELS)
            state = read_folder_state(source)
            return StagedChannel([], first_files(folder), 0, state, state.digest)
        return self._stage_objects(channel, None if copies else layers, folder)

    def _stage_objects(self, channel: Channel, layers: Path | None, folder: Path) -> StagedChannel:
        folder_only = channel.mode is InputMode.FAST_FILE or channel.name in CODE_CHANNELS
        selection = self._selector.select(channel, folder_only=folder_only)
        listed = list(dict.fromkeys(selection.objects))
        placed = list(
            zip(listed, local_names(selection.prefix, [stored.name for stored in listed]), strict=True)
        )
        if channel.sharded:
            placed = self._share(channel, [each for each in placed if not each[0].name.endswith("/")])
        objects, names = [stored for stored, _ in placed], [name for _, name in placed]
        kept = _shown(name for name in names if name and not name.endswith("/"))
        if layers is None:
            fetch_into(folder, objects, names, self._transfer, may_share=False)
            return StagedChannel([], kept, 0, version=selection.digest())
        mount = _mount(channel, (self._gather(channel, objects, names, layers / "objects"),), layers)
        return StagedChannel(
            [mount], kept, sum(stored.size for stored in objects), version=selection.digest()
        )

    def _gather(self, channel: Channel, objects: Sequence[Stored], names: Sequence[str], spare: Path) -> Path:
        """Return a folder that has the objects under these names: the user's own, or else `spare`."""
        spare.mkdir(parents=True)
        editable = [
            (stored, name) for stored, name in zip(objects, names, strict=True) if _is_editable(stored)
        ]
        paths, size_bytes = [stored.handle for stored, _ in editable], sum(each.size for each in objects)
        if editable and (self._plan.config.copy_local_channels or is_cheap_to_copy(paths, size_bytes, spare)):
            fetch_into(spare, objects, names, self._transfer, may_share=False)
            for stored, name in editable:
                _copy_mode_and_times(stored.handle, spare / name)
            return spare
        folder = self._transfer.folder_holding(objects, names)
        if folder is None:
            folder = spare
            fetch_into(spare, objects, names, self._transfer, may_share=True)
        for stored, name in editable:
            self._watch(channel, stored, f"{folder}/{name}")
        return folder

    def _stage_pipe(self, channel: Channel, layers: Path) -> StagedChannel:
        selection = self._selector.select(channel, folder_only=False)
        objects, lines = selection.objects, selection.lines

        def fields(epoch: int | None) -> Iterator[Stored | bytes]:
            """Yield what this host reads in an epoch, or with None, what all hosts read."""
            numbers = (
                range(len(lines)) if lines else [n for n, o in enumerate(objects) if not o.name.endswith("/")]
            )
            for number in numbers if epoch is None else self._share(channel, numbers, epoch):
                for field in lines[number] if lines else [number]:
                    yield field if isinstance(field, bytes) else objects[field]

        # A shuffled shard is another one in each epoch.
        has_one_shard = channel.sharded and channel.shuffle_seed is None
        needed = {field for field in fields(0 if has_one_shard else None) if isinstance(field, Stored)}
        paths = {each: each.handle for each in needed if isinstance(each.location, LocalLocation)}
        fetched = [(each, f"{layers}/{number}") for number, each in enumerate(needed - paths.keys())]
        layers.mkdir(parents=True)
        self._transfer.fetch_all(fetched, may_share=True)
        paths.update(fetched)
        for stored in filter(_is_editable, paths):
            self._watch(channel, stored, paths[stored])

        def pieces(epoch: int) -> Iterator[Piece]:
            for field in fields(epoch):
                yield field if isinstance(field, bytes) else (paths[field], str(field.location))

        Pipe(channel, self._data, pieces, self._reporter)
        return StagedChannel([], (), 0, version=selection.digest())

    def _watch(self, channel: Channel, stored: Stored, path: str) -> None:
        self._shared_files[channel.name].add(path, os.stat(path), _user_name(stored.location))

    def _share(self, channel: Channel, entries: Sequence[T], epoch: int = 0) -> list[T]:
        groups = json.loads(self._plan.config_files["resourceconfig.json"])["instance_groups"]
        wanted = channel.instance_groups or [group["instance_group_name"] for group in groups]
        hosts = [
            host for group in groups if group["instance_group_name"] in wanted for host in group["hosts"]
        ]
        return host_share(entries, channel, rank=hosts.index(self._plan.host), hosts=len(hosts), epoch=epoch)

    def _stage_folder(self, channel: Channel, source: Path, layers: Path) -> StagedChannel:
        """Mount a local folder, or a copy of it if that is cheap."""
        files = SharedFiles()
        state = read_folder_state(source, files.add)
        layers.mkdir(parents=True)
        if not state.links and is_cheap_to_copy(files.paths, state.size_bytes, layers):
            # What cannot be copied is mounted, so that only a script that reads it meets the error.
            with suppress(OSError):
                copy_folder(source, layers / "copy", home=self._workspace.home)
                mounts = [_mount(channel, (layers / "copy",), layers)]
                return StagedChannel(mounts, tuple(state.first_files), state.size_bytes, state, state.digest)
        for linked in {os.path.realpath(source / name) for name in state.links}:
            if (
                os.path.isdir(linked)
                and not is_within(linked, str(source))
                and not is_within(str(source), linked)
            ):
                read_folder_state(Path(linked), files.add)
        self._shared_files[channel.name] = files
        mounts = _mount_with_links(channel, source, state.links, layers)
        return StagedChannel(mounts, tuple(state.first_files), state.size_bytes, state, state.digest)


def _mount_with_links(channel: Channel, source: Path, links: Sequence[str], layers: Path) -> list[Mount]:
    """A link that leads out of the folder would dangle in the job, so a layer on top mends it."""
    mended, shown = layers / "links", set()
    for name in links:
        target, real = os.readlink(source / name), os.path.realpath(source / name)
        stays = not os.path.isabs(target) and not os.path.normpath(f"{name}/../{target}").startswith("..")
        if not stays and os.path.exists(real):
            (mended / name).parent.mkdir(parents=True, exist_ok=True)
            (mended / name).symlink_to(real)
            if hidden := path_to_show(real):
                shown.add(hidden)
    lowers = (mended, source) if mended.exists() else (source,)
    return [_mount(channel, lowers, layers), *(Bind(path, path) for path in shown)]


def _is_editable(stored: Stored) -> bool:
    """Return whether it is a user's own file. An object in our store never changes."""
    is_users = isinstance(stored.location, LocalLocation) or stored.link == "folder"
    return is_users and not stored.name.endswith("/")


def _user_name(location: Location) -> str:
    return location.path if isinstance(location, LocalLocation) else str(location)


def fetch_into(
    folder: Path, objects: Sequence[Stored], names: Sequence[str], transfer: Transfer, *, may_share: bool
) -> None:
    made, wanted = set(), []
    for stored, name in zip(objects, names, strict=True):
        parent, _, file = name.rpartition("/")
        if parent not in made:
            (folder / parent).mkdir(parents=True, exist_ok=True)
            made.add(parent)
        if file:
            wanted.append((stored, f"{folder}/{name}"))
    transfer.fetch_all(wanted, may_share=may_share)


def copy_folder(source: Path, target: Path, *, home: Path, whole: bool = False) -> None:
    """Copy through links, as an upload would. It leaves out the home, or it might copy its own copy.

    With `whole`, a link to nothing is an error.
    """

    def copy(file: str, to: str) -> None:
        copy_file(file, to)
        _copy_mode_and_times(file, to)

    def left_out(folder: str, names: list[str]) -> list[str]:
        paths = {name: Path(folder, name) for name in names}
        for path in paths.values() if whole else ():
            refuse_broken_link(path)
        above = (home, Path(folder).resolve(), *Path(folder).resolve().parents)
        return [
            n
            for n, path in paths.items()
            if not path.is_file() and (not path.is_dir() or path.resolve() in above)
        ]

    shutil.copytree(source, target, ignore=left_out, copy_function=copy, dirs_exist_ok=True)
    target.chmod(0o755)


def _copy_mode_and_times(original: str, copy: Path | str) -> None:
    """Caches such as that of Hugging Face's datasets know a file by its time."""
    status = os.stat(original)
    os.chmod(copy, status.st_mode & 0o777 | 0o600)
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))


def first_files(folder: Path) -> tuple[str, ...]:
    return _shown(name for name, entry in walk(folder) if not entry.is_dir())


def _shown(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(name.encode(errors="backslashreplace").decode() for name in islice(names, NAMES_KEPT))


def _target(channel: Channel) -> Path:
    return Path("/opt/ml/input/data", channel.name)


def _mount(channel: Channel, lowers: tuple[Path, ...], layers: Path) -> Mount:
    if channel.mode is InputMode.FAST_FILE and len(lowers) == 1:
        return Bind(lowers[0], _target(channel))
    return Overlay(_target(channel), lowers, layers / "changes", may_be_read_only=True)


def _download_failed(
    channel: Channel, error: TrainshedError, kind: EndingKind = EndingKind.SETUP_FAILED
) -> AttemptFailed:
    message = f"Data download failed:{error.message.removesuffix('.')} (channel {channel.name})."
    return AttemptFailed(message, error.hint, kind)
