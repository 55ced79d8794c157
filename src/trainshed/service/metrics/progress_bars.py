"""Recognises progress bars in a log, so that the console can fold a bar's successive states into one row.

A state is one drawing of a bar, such as `Train: 45%|#### | 9/20`. Folding hides lines, so a line that the user
wants to keep must not pass for an unfinished bar's state. A full bar is therefore reported as finished, so that
the next state starts a new row. A line whose counter counts epochs, folds, trials or rounds, such as `Epoch
3/10 [===> ]`, is no bar at all.
"""

import re
from typing import NamedTuple

# tqdm, Keras, pip and rich, and the bars that people draw by hand.
_BAR = re.compile(
    r"\d%\|"  # tqdm's `45%|`.
    r"|\[(?P<drawn>[=#>.\- ]{10,})\]"  # `[=====>......]`, as Keras and people draw it.
    r"|[━█]{10}"  # A solid bar.
    r"|\dit \[\d\d:"  # tqdm with no total: `9it [00:03`.
)
# Any measure of progress: 9/20, 45% or 9it.
_COUNTER = re.compile(r"(?<![\d.])(?:(?P<done>[\d.]+) ?/ ?(?P<total>[\d.]+)|(?P<percent>[\d.]+)%|\d+it )")
# Only the form 9/20.
_COUNT = re.compile(r"(?<![\d.])(?P<done>[\d.]+) ?/ ?(?P<total>[\d.]+)")
# A count after one of these words, as in `Epoch 3/10`, marks a line of results and not a state of a bar.
_RESULT_WORD = re.compile(r"(?:epoch|fold|trial|round)[ \[]*$", re.IGNORECASE)
_MAX_LABEL_CHARACTERS = 200
_FILLED = "=#>"


class ProgressBar(NamedTuple):
    """What one line says of a progress bar."""

    label: str  # The text before its counter, which all states of one bar share.
    is_unfinished: bool


def read_bar(line: str) -> ProgressBar | None:
    """Return the progress bar that a line shows, or None if the line is no state of one."""
    bar = _BAR.search(line)
    if bar is None:
        return None
    drawn = bar["drawn"] or ""
    is_full = bool(drawn) and not drawn.strip(_FILLED)
    # The bar's own counter is the last one before it, or else the first one after it.
    before = list(_COUNTER.finditer(line, 0, bar.end()))
    counter = before[-1] if before else _COUNTER.search(line, bar.end())
    if counter is None:
        if not any(character in drawn for character in _FILLED):
            return None  # A rule or a decoration, such as [----------].
        return ProgressBar(_label(line, bar.start()), is_unfinished=not is_full)
    if counter["total"] and _RESULT_WORD.search(line, 0, counter.start()):
        return None
    # A count such as 199/200 decides if there is one, since tqdm rounds up to 100% before its end. Its count
    # follows the bar.
    count = counter if counter["total"] else _COUNT.search(line, bar.end())
    has_ended = (count["done"] == count["total"]) if count else (counter["percent"] == "100")
    label = _label(line, min(counter.start(), bar.start()))
    return ProgressBar(label, is_unfinished=not is_full and not has_ended)


def _label(line: str, end: int) -> str:
    return line[:end].strip()[:_MAX_LABEL_CHARACTERS]
