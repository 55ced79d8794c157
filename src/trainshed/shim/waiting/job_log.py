"""Prints a job's log for the SDK calls whose own loop shows none: ModelTrainer's, and local mode's."""

from __future__ import annotations

import re
import sys
import time
from typing import Any
from urllib.parse import quote, urlencode

from .. import service
from ..kinds import KindRow
from ..notices import print_notice
from .set_up_lines import SetUpFilter
from .sleepers import JobSleeper

POLL_S = 5
QUIET_START_S = 1  # If a job is still queued after this long, the reason is printed.
# The terminal's control codes that are removed. Only colours stay, and the codes that redraw a progress bar.
_CONTROL = re.compile(
    r"\x1b(?!\[[0-9;:]{0,64}m|\[[012]?K)"  # ESC, unless it starts a colour or "erase in line"...
    r"(?:\[[0-?]{0,64}[@-~])?"  # ...with the rest of its sequence, such as a move of the cursor.
    # Other controls, except backspace, tab, line feed and carriage return.
    r"|[\x00-\x07\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f"
    r"\u202a-\u202e\u2066-\u2069]"  # The marks that change the direction of text.
)


def follow(sagemaker: Any, kind: KindRow, name: str, timeout_s: float | None = None) -> Any:
    """Print the log until the job ends or the time is up, and return the job's last description.

    `sagemaker` is a boto3 client.
    """
    started = time.monotonic()
    sleeper = JobSleeper(kind, name, logs=True, timeout_s=timeout_s)
    logs: list[_HostLog] = []
    last_reason = None
    while True:
        # Described first: once it is final, the logs that are read next are whole.
        job = describe(sagemaker, kind, name)
        logs = logs or _host_logs(kind, job)
        if job.get("SecondaryStatus") == "Pending" and time.monotonic() > started + QUIET_START_S:
            reason = job["SecondaryStatusTransitions"][-1]["StatusMessage"]
            if reason != last_reason:
                print_notice(_CONTROL.sub("", reason))
            last_reason = reason
        for log in logs:
            log.print_new_lines()
        if kind.has_ended(job):
            for log in logs:
                log.print_held_lines()
            return job
        if timeout_s is not None and time.monotonic() >= started + timeout_s:
            return job
        sleeper.sleep(POLL_S)  # It ends early when the job changes or prints.


def describe(sagemaker: Any, kind: KindRow, name: str) -> Any:
    """Return a job's description, from the boto3 client `sagemaker`."""
    from botocore import xform_name

    operation = getattr(sagemaker, xform_name(kind.describe_operation))
    return operation(**{kind.name_field: name})


def _host_logs(kind: KindRow, job: Any) -> list[_HostLog]:
    """Return a log for each of the hosts that the job's description counts, as in ResourceConfig.InstanceCount."""
    cluster = job
    for key in kind.cluster_path:
        cluster = cluster[key]
    count = sum(group["InstanceCount"] for group in cluster.get("InstanceGroups") or [cluster])
    name = job[kind.name_field]
    return [_HostLog(kind, name, f"algo-{number + 1}", labelled=count > 1) for number in range(count)]


class _HostLog:
    """Prints one host's log from its first line, without the opening lines in which ModelTrainer sets itself up."""

    def __init__(self, kind: KindRow, name: str, host: str, *, labelled: bool) -> None:
        """With `labelled`, each line is printed after the host's name."""
        self._route = f"/_trainshed/jobs/{quote(kind.reference.format(name=name), safe='')}/log"
        self._host = host
        self._label = f"[{host}] " if labelled else ""
        self._next_line = 0
        self._filter = SetUpFilter(name)

    def print_new_lines(self) -> None:
        while True:
            # Not through CloudWatch, which spells a progress bar's backspaces as #010.
            query = urlencode({"host": self._host, "line": self._next_line})
            page = service.get_across_restarts(f"{self._route}?{query}")
            lines = page.decode(errors="replace").split("\n")[:-1]
            if not lines:
                return
            self._next_line += len(lines)
            shown = []
            for line in lines:
                shown += self._filter.lines_to_show(line)
            self._print(shown)

    def print_held_lines(self) -> None:
        """Print the set-up lines that are still held back, as they are if the job has failed among them."""
        self._print(self._filter.release())

    def _print(self, lines: list[str]) -> None:
        text = _CONTROL.sub("", "".join(f"{self._label}{line}\n" for line in lines))
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
