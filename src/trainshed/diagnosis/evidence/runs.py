"""Finds where each run starts in a file to which several have appended, as they do to nohup.out.

A run is one start of the program. A death is a clue (an exception, or a line that a rule fits) which shows
that a process ended. A new run is recognised in two ways: the log's opening lines come again after a death,
or the same script dies a second time with another exception. The second test is skipped for a job with
several ranks (processes of a distributed job), since each of those may die.

`ranking.py` prefers the latest run's failure, and `judging.py` reports none if the last run went well.
"""

import itertools

from trainshed.diagnosis.evidence.clues import Clue, LogScan
from trainshed.diagnosis.text.lines import letters_of

_OPENING_LINES = 30
_MIN_LINE_LENGTH = 15
_COMPARED_LENGTH = 200  # Lines are compared by this many of their first characters.
# A run has started again when this many of the log's opening lines have come again.
_REPEATS_THAT_SHOW_A_START = 2


def restarts(scan: LogScan, output: list[int], *, has_several_ranks: bool) -> list[int]:
    """Return the indexes of the lines near which the second and each later run start, in order.

    `output` has the indexes of the lines that are ordinary output.
    """
    starts = _repeated_openings(scan, output)
    if has_several_ranks:
        return starts
    # One script cannot die twice, so a new run lies between two such tracebacks.
    crashes = [clue for clue in scan.clues if _ended_a_script(clue)]
    for one, other in itertools.pairwise(crashes):
        is_same_script = (one.speaker, one.frames[0].file) == (other.speaker, other.frames[0].file)
        has_known_start = any(one.at < start < other.at for start in starts)
        # An exception has an `earlier` if it was raised while another was handled, so within one run.
        is_separate_crash = one.exception != other.exception and not other.earlier
        if is_same_script and is_separate_crash and not has_known_start:
            starts.append(one.at + 1)
    return sorted(starts)


def _ended_a_script(clue: Clue) -> bool:
    """Return whether the clue is an error whose traceback starts at the top level of a script."""
    if not clue.frames or not clue.has_heading:
        return False  # It has no frames under a line "Traceback".
    if clue.is_copy or clue.handled or not clue.is_own_error:
        return False  # It repeats or follows from another error, or the program went on after it.
    top = clue.frames[0]
    # The workers that multiprocessing spawns start in "<string>".
    return top.function == "<module>" and top.file.endswith(".py")


def _repeated_openings(scan: LogScan, output: list[int]) -> list[int]:
    """Return the indexes at which the log's opening lines have come again after a process died."""
    deaths = {clue.at for clue in scan.clues if clue.is_fatal and not clue.is_warning and not clue.is_copy}
    if not deaths:
        return []
    first_death = min(deaths)
    # Each opening line, as its speaker (the host or process that printed it) and its letters.
    opening = set()
    for index in output[:_OPENING_LINES]:
        speaker, letters = _speaker_and_letters(scan, index)
        if index < first_death and len(letters) >= _MIN_LINE_LENGTH:
            opening.add((speaker, letters))
    starts = []
    repeated: set[tuple[str, str]] | None = None  # The opening lines seen since a death. None before one.
    for index in sorted([*output, *deaths]):
        if index in deaths:
            repeated = set()
        elif repeated is not None and _speaker_and_letters(scan, index) in opening:
            repeated.add(_speaker_and_letters(scan, index))
            if len(repeated) >= _REPEATS_THAT_SHOW_A_START:
                starts.append(index)
                repeated = None
    return starts


def _speaker_and_letters(scan: LogScan, index: int) -> tuple[str, str]:
    line = scan.lines[index]
    return line.speaker, letters_of(line.text[:_COMPARED_LENGTH])
