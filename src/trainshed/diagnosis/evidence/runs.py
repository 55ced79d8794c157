"""Finds the last run in a file to which several runs have appended, as they do to nohup.out.

The ranking prefers that run's failure, and the reader reports none if that run went well.
"""

import re

from trainshed.diagnosis.evidence.clues import LogScan

_OPENING_LINES = 30
_MIN_LINE_LENGTH = 15
# A run has started again when this many of the log's opening lines have come again.
_REPEATS_THAT_SHOW_A_START = 2
_NOT_LETTERS = re.compile(r"[\W\d]+")


def last_run_start(scan: LogScan, output: list[int]) -> int:
    """Return the index of the line near which the last run starts, or 0 if the log shows only one run.

    A run starts where the log's opening lines come again after a process has died. `output` has the
    indexes of the lines that are ordinary output.
    """
    deaths = {clue.at for clue in scan.clues if clue.is_fatal and not clue.calm and not clue.copy}
    if not deaths:
        return 0
    first_death = min(deaths)
    opening = {_shape(scan, index) for index in output[:_OPENING_LINES] if index < first_death}
    opening = {shape for shape in opening if len(shape[1]) >= _MIN_LINE_LENGTH}
    start = 0
    repeated: set[tuple[str, str]] | None = None  # The opening lines seen since a death. None before one.
    for index in sorted([*output, *deaths]):
        if index in deaths:
            repeated = set()
        elif repeated is not None and _shape(scan, index) in opening:
            repeated.add(_shape(scan, index))
            if len(repeated) >= _REPEATS_THAT_SHOW_A_START:
                start = index
                repeated = None
    return start


def _shape(scan: LogScan, index: int) -> tuple[str, str]:
    """Return a line's speaker and letters, which stay the same when its times and numbers change."""
    line = scan.lines[index]
    return line.speaker, _NOT_LETTERS.sub("", line.text[:200])
