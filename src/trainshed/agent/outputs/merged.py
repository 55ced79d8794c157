"""Uploads the outputs that are merged from all hosts, such as a model.

Each host but the first packs its files, and uploads that archive to a temporary place. The first host waits
for the service's order MERGE, unpacks those archives, adds its own files, and uploads the result.
"""

import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, cast

from trainshed.agent.control.reporter import Reporter
from trainshed.agent.outputs import packing
from trainshed.agent.outputs.listing import OutputFile, OutputFolder
from trainshed.agent.outputs.places import Places, places_of_job
from trainshed.agent.transfer.base import Change, Transfer, name_limit_bytes
from trainshed.model.data.locations import MAX_KEY_BYTES, Location, S3Location
from trainshed.model.errors import NotFound, TrainshedError
from trainshed.model.jobs.ending import PROGRAM_FAILURES, Ending, EndingKind
from trainshed.model.plans.plan import HostPlan, MergedOutput
from trainshed.model.plans.planning import parts_location
from trainshed.system.files import require_room
from trainshed.system.workspace import Workspace

_SUSPECT_BYTES = 1 << 30  # Only a larger file is compared with the size of the disk.
_NAMES_SHOWN = 3


def withdraw_earlier_outputs(plan: HostPlan, transfer: Transfer) -> None:
    """Delete what an earlier attempt uploaded, or it would pass for part of this one's.

    A local folder is left alone, since it may hold other files too.
    """
    for output in plan.outputs:
        if isinstance(output, MergedOutput) and isinstance(output.location, S3Location):
            prefix = output.location if output.archive else output.location.child("")
            with suppress(NotFound):
                transfer.publish([(stored.location, None) for stored in transfer.list(prefix)])


class MergedUploader:
    """Carries out a plan's `MergedOutput`s. The other hosts leave archives for the first, which goes last."""

    def __init__(self, plan: HostPlan, workspace: Workspace, transfer: Transfer, reporter: Reporter) -> None:
        self._plan = plan
        self._workspace = workspace
        self._transfer = transfer
        self._reporter = reporter
        self.outputs = [output for output in plan.outputs if isinstance(output, MergedOutput)]
        # The temporary place. Each other host's archive, a part, is stored in it as OUTPUT_NUMBER/HOST.
        self._parts = parts_location(plan.config, plan.job_id, plan.attempt)
        self._left_out: dict[MergedOutput, str] = {}  # A message for each output that lacks some files.

    def upload(self, ending: Ending) -> None:
        """Upload each output. Raises OSError, or TrainshedError if a required one lacks a file."""
        places = places_of_job(self._plan, self._workspace)  # For following the links that the job made.
        folders = [self._read(output, places) for output in self.outputs]
        is_first_host = self._plan.host == self._plan.hosts[0]
        empty_notices = []
        for number, (output, folder) in enumerate(zip(self.outputs, folders, strict=True)):
            if output.with_failure_file and ending.kind in PROGRAM_FAILURES:
                self._add_failure_file(folder.files, ending)
            if is_first_host:
                files = self._with_other_hosts(folder.files, number)
                self._upload_result(output, files)
                if output.empty_notice and not files and ending.kind is EndingKind.SUCCEEDED:
                    empty_notices.append(output.empty_notice)
            elif folder.files:
                self._upload_archive(folder.files, self._parts.child(f"{number}/{self._plan.host}"))
        self._report_left_out()
        for notice in empty_notices:
            self._reporter.notice(notice)

    def _read(self, output: MergedOutput, places: Places) -> OutputFolder:
        """List this host's files of the output, and note in `_left_out` why any cannot be uploaded."""
        path = output.path
        folder = OutputFolder(path, places, keeps_links=output.archive)
        if folder.is_too_deep:
            self._left_out[output] = (
                f"{path} has paths too long to read, which are not uploaded. Shorten them."
            )
        if folder.lost_links:
            self._left_out[output] = _describe_lost_link(path, folder)
        for file in folder.files:
            # Packing a sparse file reads all of its holes, which could take days.
            if file.size > _SUSPECT_BYTES and file.size > shutil.disk_usage(self._workspace.root).total:
                raise TrainshedError(
                    f"{path}/{file.name} is a sparse file of {file.size >> 30:,} GiB, more than the disk holds.",
                    "Save only the part that is in use.",
                )
        return folder

    def _add_failure_file(self, files: list[OutputFile], ending: Ending) -> None:
        """Add the file `failure`, which the SDKs' local mode packs with the output."""
        if any(file.name == "failure" for file in files):
            return
        path = self._workspace.scratch / "failure"
        text = ending.failure_text or f"{ending.message}\nExitCode {ending.exit_code}\n".lstrip()
        size = path.write_bytes(text.encode())
        files.append(OutputFile("failure", stat.S_IFREG | 0o644, size, path.stat().st_mtime, str(path)))

    def _with_other_hosts(self, own: list[OutputFile], number: int) -> list[OutputFile]:
        """Return this host's files merged with the other hosts'. `number` is the output's index in `outputs`."""
        if len(self._plan.hosts) == 1:
            return own
        merged = {file.name: file for file in own}
        parts_by_host = {
            stored.name.rpartition("/")[2]: stored
            for stored in self._transfer.list(self._parts.child(f"{number}/"))
        }
        for host in [host for host in self._plan.hosts if host in parts_by_host]:
            fetched = self._workspace.scratch / f"output-{number}.{host}"
            self._transfer.fetch(parts_by_host[host], fetched, may_share=True)
            files = packing.unpack(fetched, fetched.with_name(f"{fetched.name}.files"))
            if moved := packing.merge(merged, files, host):
                self._reporter.notice(
                    f"Several hosts saved different files under one name. Those of {host} are kept apart,"
                    f" as {', '.join(moved[:_NAMES_SHOWN])}."
                )
        return list(merged.values())

    def _upload_result(self, output: MergedOutput, files: Sequence[OutputFile]) -> None:
        """Upload all hosts' files to the output's own location, one by one or as an archive."""
        if not output.archive:
            self._upload_loose(output, files)
        elif files or output.archive_if_empty:
            self._upload_archive(files, output.location)

    def _upload_archive(self, files: Sequence[OutputFile], location: Location) -> None:
        with self._transfer.new_outbox_file() as outbox_file:
            packing.pack(files, cast(IO[bytes], outbox_file))
        self._transfer.publish([(location, outbox_file)])

    def _upload_loose(self, output: MergedOutput, files: Sequence[OutputFile]) -> None:
        """Upload each regular file by itself, under its name."""
        changes: list[Change] = []
        location = output.location
        limit_bytes = name_limit_bytes(location)
        for file in files:
            if not stat.S_ISREG(file.mode):
                continue
            key = file.name.encode(errors="backslashreplace").decode()
            if key != file.name:
                self._reporter.notice(f"A file's name is not UTF-8, so it is stored as {key}.")
            if len(key.encode()) > limit_bytes:
                self._left_out[output] = (
                    f"Files whose keys would be over {MAX_KEY_BYTES} bytes are not uploaded to {location}."
                    " Shorten their paths, or let the output be compressed."
                )
                continue
            with (
                packing.open_content(file.source) as content,
                self._transfer.new_outbox_file() as outbox_file,
            ):
                require_room(outbox_file.path.parent, file.size)
                shutil.copyfileobj(content, outbox_file, packing.BLOCK_BYTES)
            changes.append((location.child(key), outbox_file))
        self._transfer.publish(changes)

    def _report_left_out(self) -> None:
        """Give a notice for each optional output that lacks files. Then raise if a required one does."""
        for output, problem in self._left_out.items():
            if not output.required:
                self._reporter.notice(problem)
        for output, problem in self._left_out.items():
            if output.required:
                raise TrainshedError(problem)


def _describe_lost_link(path: str, folder: OutputFolder) -> str:
    """Return a message about the first link that could not be followed, in the output at `path`."""
    name, target = next(iter(folder.lost_links.items()))
    link = f"{path}/{name}".rstrip("/")
    return (
        f"{link} is a link to {target}, which is not a file of the job's own, so its content was not uploaded."
        " Save or copy the file there instead."
    )
