"""Tells what a job went on to do after a clue, and so whether it survived it.

A clue is a sign of trouble in the log, such as an exception. A speaker is the host, rank or
process that printed a line.
"""

import bisect
import re
from collections import defaultdict

from trainshed.diagnosis.evidence.clues import Clue, LogScan
from trainshed.diagnosis.text.lines import PIP_DOWNLOAD

_PROGRESS = re.compile(
    r"(?i)\b(?:epoch|step|iter|iteration|batch|episode)\b[\s:=#\['\"]{0,4}\d|loss['\"]?\s?[:=]\s?\d|\dit/s|\ds/it"
    r"|^\[\d+\] *\w+-\w+:"
)
_NEXT_PHASE = re.compile(
    r"Successfully installed |Invoking (?:user )?script|\*\*\* Running training|Can connect to host"
    rf"|{PIP_DOWNLOAD}"
)
# The SDK often prints these after the output that they precede, so they show only that a machine was found.
_PLACED = re.compile(r"Downloading - |Training - |Preparing the instances|Instances prepared")
_LINES_THAT_SHOW_PROGRESS = 3
_FATAL_SIGNALS = ("killed", "segmentation-fault", "illegal-instruction", "bus-error")
_SEVERAL_RANKS = re.compile(r"distributed/elastic|distributed\.elastic|launch\.py|mpirun|MPI_ABORT")


class Aftermath:
    """An index of what a log shows after each clue. Every position is the index of a line."""

    def __init__(self, scan: LogScan, *, failed: bool) -> None:
        """Index the scanned log. `failed` says that the job is known to have failed."""
        self._endings = scan.endings
        wrappers = [clue.at for clue in scan.clues if clue.role == "wrapper" and clue.frames]
        # Where the log says that the job failed. Its end does too, for a job that is known to have failed.
        self.failure_reports = sorted([*scan.endings, *wrappers])
        if failed:
            self.failure_reports.append(len(scan.lines))
        end = scan.endings[0] if scan.endings else len(scan.lines)
        running = [clue for clue in scan.clues if clue.at <= end and not clue.calm]
        # Where each kind of cause was last seen while the job ran.
        self.last_of_kind = {clue.kind: clue.at for clue in running if clue.role == "cause"}
        signals = (clue.at for clue in running if clue.hit and clue.hit.rule.name in _FATAL_SIGNALS)
        self.killed_at = next(signals, None)  # The first fatal signal, if there is one.
        self._last_raised = {
            clue.speaker: clue for clue in running if clue.uncaught and clue.role in ("cause", "general")
        }
        self._several_ranks = any(_SEVERAL_RANKS.search(line.text) for line in scan.lines)
        self._steps: dict[str, list[int]] = defaultdict(list)
        self._phases: dict[str, list[int]] = defaultdict(list)
        self.peer_failed = any(
            clue.role == "bystander" or clue.kind == "distributed_timeout" for clue in scan.clues
        )
        # What comes after the SDK's word of a stop is the launcher's, unless another job then fails.
        rest = range(max(scan.endings, default=0), len(scan.lines))
        stops = (at for at in rest if "ended with status 'Stopped'" in scan.lines[at].text)
        self.stopped_at = max(stops, default=len(scan.lines))
        self._placed_at = 0  # The last line which shows that the job had found a machine.
        if scan.clues:
            self._index_work(scan)

    def _index_work(self, scan: LogScan) -> None:
        """Note the lines on which each speaker shows a training step or a new phase."""
        taken = scan.code | {clue.at for clue in scan.clues}
        for index, line in enumerate(scan.lines):
            if index in taken:
                continue
            if _PLACED.search(line.text, 0, 60):
                self._placed_at = index
            elif _NEXT_PHASE.search(line.text):
                self._phases[line.speaker].append(index)
            elif _PROGRESS.search(line.text, 0, 200):
                self._steps[line.speaker].append(index)

    def outlived(self, clue: Clue) -> bool:
        """Return whether the script printed this traceback, and then failed further down the same file."""
        later = self._last_raised.get(clue.speaker)
        if not later or not clue.frames or later.at <= clue.at or self._several_ranks or self.peer_failed:
            return False
        one = clue.frames[0]
        other = later.frames[0]
        return (
            (one.file, one.function) == (other.file, other.function)
            and one.line < other.line
            and not later.earlier
        )

    def work_went_on(self, clue: Clue) -> bool:
        """Return whether the same speaker went on working after the clue."""
        if clue.copy:
            return False
        if clue.kind == "capacity" and clue.at < self._placed_at:
            return True
        position = bisect.bisect_left(self._endings, clue.at)
        end = self._endings[position] if position < len(self._endings) else float("inf")

        def between(indexes: list[int]) -> int:
            """Return how many of these sorted lines lie between the clue and the job's next ending."""
            return bisect.bisect_left(indexes, end) - bisect.bisect_right(indexes, clue.at)

        return (
            between(self._phases[clue.speaker]) > 0
            or between(self._steps[clue.speaker]) >= _LINES_THAT_SHOW_PROGRESS
        )
