"""Uploads the model and the output that a job saved."""

import os
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import IO, cast

from trainshed.agent.control.reporter import Reporter
from trainshed.agent.outputs import packing
from trainshed.agent.outputs.continuous import name_limit_bytes
from trainshed.agent.outputs.listing import OutputFile, OutputFolder
from trainshed.agent.prepare.job_variables import POOL_CACHE
from trainshed.agent.transfer.local import Change, Transfer
from trainshed.model.data.locations import MAX_KEY_BYTES, Location
from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.ending import Ending, EndingKind
from trainshed.model.jobs.failure_reason import LIMIT
from trainshed.model.plans.plan import HostPlan, ToolkitScript
from trainshed.model.plans.planning import parts_location
from trainshed.system.files import is_real_folder, require_room
from trainshed.system.workspace import Workspace

_MODEL, _OUTPUT = "/opt/ml/model", "/opt/ml/output/data"
_SUSPECT_BYTES = 1 << 30
_NAMES_SHOWN = 3
_PROGRAM_FAILURES = (EndingKind.SCRIPT_FAILED, EndingKind.INSTALL_FAILED)


class Outputs:
    def __init__(self, plan: HostPlan, workspace: Workspace, transfer: Transfer, reporter: Reporter) -> None:
        self._plan, self._workspace, self._transfer, self._reporter = plan, workspace, transfer, reporter
        self._parts = parts_location(plan.config, plan.job_id, plan.attempt)
        self._left_out: dict[str, str] = {}  # What a folder's upload lacks and why, by the folder's path.

    def upload(self, ending: Ending) -> None:
        """Upload both folders. The first host goes last, and merges the others' files with its own.

        A model that lacks a file is an error, and an output that does gets a notice.
        """
        plan = self._plan
        model, output = self._read(_MODEL), self._read(_OUTPUT)
        if plan.local_mode and ending.kind in _PROGRAM_FAILURES:
            self._add_failure_file(output.files, ending)
        has_model = self._upload_folder(_MODEL, model.files, "model.tar.gz")
        self._upload_folder(_OUTPUT, output.files, "output.tar.gz")
        if _OUTPUT in self._left_out:
            self._reporter.notice(self._left_out[_OUTPUT])
        if _MODEL in self._left_out:
            raise TrainshedError(self._left_out[_MODEL])
        is_script = isinstance(plan.program, ToolkitScript) and plan.program.entry_point
        if plan.host == plan.hosts[0] and is_script and not has_model and ending.kind is EndingKind.SUCCEEDED:
            self._reporter.notice("The job saved nothing in /opt/ml/model, so there is no model to upload.")

    def _upload_folder(self, path: str, files: list[OutputFile], archive: str) -> bool:
        """Return whether there was anything to upload."""
        plan = self._plan
        if plan.host != plan.hosts[0]:
            if files:
                self._upload_archive(files, self._parts.child(f"{archive}/{plan.host}"))
            return bool(files)
        if len(plan.hosts) > 1:
            files = self._with_other_hosts(files, archive)
        if not plan.compress_output:
            self._upload_loose(path, files)
        elif files or plan.local_mode:  # AWS writes no empty archive, but the SDKs' local mode does.
            self._upload_archive(files, plan.artifacts.child(archive))
        return bool(files)

    def _add_failure_file(self, files: list[OutputFile], ending: Ending) -> None:
        """Add the file `failure`, which the SDKs' local mode packs with the output."""
        if any(file.name == "failure" for file in files):
            return
        path = self._workspace.scratch / "failure"
        text = ending.failure_text or f"{ending.message}\nExitCode {ending.exit_code}\n".lstrip()
        size = path.write_bytes(text.encode())
        files.append(OutputFile("failure", stat.S_IFREG | 0o644, size, path.stat().st_mtime, str(path)))

    def _read(self, path: str) -> OutputFolder:
        folder = OutputFolder(path, self._places(), keeps_links=self._plan.compress_output)
        if folder.is_too_deep:
            self._left_out[path] = f"{path} has paths too long to read, which are not uploaded. Shorten them."
        if folder.lost_links:
            self._left_out[path] = _lost_link(path, folder)
        for file in folder.files:
            # Packing a sparse file reads all of its holes, which could take days.
            if file.size > _SUSPECT_BYTES and file.size > shutil.disk_usage(self._workspace.root).total:
                raise TrainshedError(
                    f"{path}/{file.name} is a sparse file of {file.size >> 30:,} GiB, more than the disk holds.",
                    "Save only the part that is in use.",
                )
        return folder

    def _places(self) -> dict[str, Path | None]:
        """Return where on this host the folders are that the job saw. None stands for one that is not its own."""
        plan, workspace = self._plan, self._workspace
        ml, root = workspace.ml.resolve(), workspace.sandbox_root.resolve()
        places: dict[str, Path | None] = {}
        if root.exists():
            places = {f"/{name}": None for name in os.listdir("/") if name not in ("tmp", "root")}
            places |= {"/": root, "/root/.cache": None, "/var/tmp": root.with_name(f"{root.name}-var-tmp")}
        # A plain process sees the folder under its real path.
        for seen in ("/opt/ml", str(workspace.ml), str(ml)):
            places |= {seen: ml, f"{seen}/input/data": None, f"{seen}/{POOL_CACHE}": None}
        if plan.checkpoints and workspace.checkpoint_folder(plan.checkpoints) == workspace.checkpoints:
            places[plan.checkpoints.local_path] = workspace.checkpoints.resolve()
        return places

    def _with_other_hosts(self, own: list[OutputFile], archive: str) -> list[OutputFile]:
        merged = {file.name: file for file in own}
        parts = {
            stored.name.rpartition("/")[2]: stored
            for stored in self._transfer.list(self._parts.child(f"{archive}/"))
        }
        for host in [host for host in self._plan.hosts if host in parts]:
            fetched = self._workspace.scratch / f"{archive}.{host}"
            self._transfer.fetch(parts[host], fetched, may_share=True)
            files = packing.unpack(fetched, fetched.with_name(f"{fetched.name}.files"))
            if moved := packing.merge(merged, files, host):
                self._reporter.notice(
                    f"Several hosts saved different files under one name. Those of {host} are kept apart,"
                    f" as {', '.join(moved[:_NAMES_SHOWN])}."
                )
        return list(merged.values())

    def _upload_archive(self, files: Sequence[OutputFile], location: Location) -> None:
        with self._transfer.parcel() as parcel:
            packing.pack(files, cast(IO[bytes], parcel))
        self._transfer.publish([(location, parcel)])

    def _upload_loose(self, path: str, files: Sequence[OutputFile]) -> None:
        changes: list[Change] = []
        location = self._plan.artifacts.child(os.path.basename(path))
        limit_bytes = name_limit_bytes(location)
        for file in files:
            if not stat.S_ISREG(file.mode):
                continue
            key = file.name.encode(errors="backslashreplace").decode()
            if key != file.name:
                self._reporter.notice(f"A file's name is not UTF-8, so it is stored as {key}.")
            if len(key.encode()) > limit_bytes:
                self._left_out[path] = (
                    f"Files whose keys would be over {MAX_KEY_BYTES} bytes are not uploaded to {location}."
                    " Shorten their paths, or let the output be compressed."
                )
                continue
            with packing.open_content(file.source) as content, self._transfer.parcel() as parcel:
                require_room(parcel.path.parent, file.size)
                shutil.copyfileobj(content, parcel, packing.BLOCK_BYTES)
            changes.append((location.child(key), parcel))
        self._transfer.publish(changes)


def read_failure_file(ml: Path) -> str | None:
    path = ml.resolve() / "output" / "failure"
    if not is_real_folder(path.parent) or os.path.islink(path) or not os.path.isfile(path):
        return None
    with packing.open_content(str(path)) as file:
        return file.read(4 * LIMIT).decode(errors="replace")[:LIMIT] or None


def _lost_link(path: str, folder: OutputFolder) -> str:
    name, target = next(iter(folder.lost_links.items()))
    link = f"{path}/{name}".rstrip("/")
    return (
        f"{link} is a link to {target}, which is not a file of the job's own, so its content was not uploaded."
        " Save or copy the file there instead."
    )
