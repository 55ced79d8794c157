"""Fills the checkpoint folder before an attempt, with the links, folders and times that it had.

A generation is the state of that folder at one moment. Its files are stored as objects. Its manifest, `Entries`,
has what objects cannot carry, and marks the files that the job never closed.
"""

import os
import time
from pathlib import Path

import msgspec

from trainshed.agent.control.reporter import Reporter
from trainshed.agent.transfer.base import Transfer
from trainshed.model.data.locations import Location, S3Location
from trainshed.model.data.prefix import local_names
from trainshed.model.jobs.checkpoints import Entries
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import HostPlan
from trainshed.system.files import is_real_folder


def restore(plan: HostPlan, location: Location, folder: Path, transfer: Transfer, reporter: Reporter) -> None:
    """Fetch the last whole generation at `location` into the folder."""
    entries = _wait_for_entries(plan, transfer, reporter)
    below = location.child("")
    objects = list(transfer.list(below))
    prefix = below.key if isinstance(below, S3Location) else below.path
    names = local_names(prefix, [stored.name for stored in objects])
    unfinished = {name for name, entry in entries.items() if entry.unfinished}
    wanted = {name: stored for name, stored in zip(names, objects, strict=True) if name not in unfinished}
    transfer.fetch_into(folder, list(wanted.values()), list(wanted), may_share=False)
    _restore_metadata(folder, {name: entry for name, entry in entries.items() if name not in unfinished})

    if count := sum(1 for name in wanted if name and not name.endswith("/")):
        reporter.say(f"Restored {count} checkpoint {'file' if count == 1 else 'files'} from {location}.")
    if unfinished:
        others = f" and {len(unfinished) - 1} more" if len(unfinished) > 1 else ""
        reporter.say(f"Not restored, since the job never closed it: {min(unfinished)}{others}.")


def _wait_for_entries(plan: HostPlan, transfer: Transfer, reporter: Reporter) -> Entries:
    """Return the last generation's manifest. The service gives it once all of its files are under the S3 prefix."""
    failing_since = None  # Since when each answer has named a problem.
    while True:
        # The service waits a while before it answers without the entries, so this loop needs no pause.
        answer = transfer.ask(f"jobs/{plan.job_id}/checkpoints")
        if "entries" in answer:
            return msgspec.convert(answer["entries"], Entries)
        reporter.say(f"Waiting until the last checkpoints are in place. {answer['problem']}".strip())
        if not answer["problem"]:
            failing_since = None
        elif failing_since is None:
            failing_since = time.monotonic()
        elif time.monotonic() - failing_since > plan.config.store_timeout_s:
            hint = "Fix that. Or remove that folder, and the job starts from what is under the prefix."
            raise AttemptFailed(answer["problem"], hint, EndingKind.STORE_OUTAGE)


def _restore_metadata(folder: Path, entries: Entries) -> None:
    """Restore what objects cannot carry: empty folders, links, modes and times."""
    entries = {name: entry for name, entry in entries.items() if _is_plain_name(name)}
    for name, entry in entries.items():
        if entry.kind == "folder":
            (folder / name).mkdir(parents=True, exist_ok=True)
    # Links come after all that is written, so nothing is written through one.
    for name, entry in entries.items():
        path = folder / name
        if entry.kind == "link" and is_real_folder(path.parent) and not os.path.lexists(path):
            path.symlink_to(entry.target)
    # Times come last, since making a file or a link changes the time of its folder.
    parents = {(folder / name).parent for name in entries}
    real_folders = {parent for parent in parents if is_real_folder(parent)}
    for name, entry in entries.items():
        path = folder / name
        if path.parent in real_folders and os.path.lexists(path):
            if entry.mode is not None and not path.is_symlink():
                owners_rights = 0o700 if entry.kind == "folder" else 0o600
                path.chmod(entry.mode | owners_rights)
            os.utime(path, ns=(entry.modified_ns, entry.modified_ns), follow_symlinks=False)


def _is_plain_name(name: str) -> bool:
    return not {"", ".", ".."} & set(name.split("/"))
