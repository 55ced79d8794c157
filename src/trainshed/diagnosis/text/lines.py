"""Recovers the lines that programs printed from the lines of a pasted file.

`read_lines` takes these steps:

1. `pasting.py` unescapes each line of the file.
2. `speakers.py` splits it at the labels that say which host, rank or process printed what.
3. `flattened.py` splits it further, where line breaks seem to have become spaces. The results are "pieces".
4. Each piece loses the prefix that a viewer or a tool put before it, and becomes a `Line`.
5. A log that lists the newest lines first is turned round.

For example, this gives two lines, whose speakers are "rank0" and "rank1":

    [rank0]: step 5 [rank1]: KeyError: 'lr'

The file comes as excerpts, which are the parts of it that `excerpts.py` kept. An export is a log that a tool saved in
a structured form, such as CloudWatch's JSON or CSV. Its records are called events.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trainshed.diagnosis.text import pasting
from trainshed.diagnosis.text.excerpts import Excerpt, KeptEvent
from trainshed.diagnosis.text.flattened import STAMP, split_flattened
from trainshed.diagnosis.text.speakers import split_by_speaker

OWN_PREFIX = "[trainshed] "  # Opens the lines that trainshed adds to a job's log.
TRACEBACK_HEADING = "Traceback (most recent call last)"
# Python prints one of these between two chained tracebacks: the second was raised while handling the first.
CHAIN_LINKS = ("During handling of the above exception", "The above exception was the direct cause")
_MAX_LINE_LENGTH = 3000
_OVERLAP = 200  # The characters that two neighbouring parts of a longer line share.
_PIECES_OF_A_FLATTENED_LINE = 5  # A text that splits into this many lines, or more, counts as flattened.

# What viewers and tools put before a line: quoting marks, times, streams and the tags of Metaflow and Airflow.
_PREFIX = re.compile(
    r"(?:\s*(?:"
    r"[|>](?= |$)"  # A table's edge or a quotation's mark: `> `
    r"|(?:[\w-]+/algo-[\w-]+ +)?"  # A time may have CloudWatch's stream, such as "job/algo-1-17", before it.
    rf"{STAMP}(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d| UTC)?"  # `2024-05-01T12:00:00.123+00:00`
    r"(?::(?= )|(?![\w:.,]))"  # Either ": " follows, or the time ends here, so that no part of one matches.
    r"(?: [\w-]+/algo-[\w-]+)?"  # The stream may also stand after the time.
    r"|\[[\w/-]+ \(pid \d+\)\]"  # Metaflow: `[17/train/2 (pid 42)]`
    r"|std(?:out|err) [FP](?= |$)"  # A container runtime's log, as Kubernetes keeps it: `stdout F`
    # Airflow: `[2024-05-01T12:00:00.123+0000] {sagemaker.py:88} INFO -`
    rf"|\[{STAMP}[^\]]{{0,20}}\] \{{+[\w.]+:\d+\}}+ (?:INFO|WARNING) -"
    r"))+"
)
_TIME = re.compile(rf"{STAMP}(?:[.,]\d+)?")
_WHOLE_SECONDS = len("YYYY-MM-DD HH:MM:SS")


class Line(NamedTuple):
    """One line as a program printed it."""

    number: int  # The line of the file, which several of these may share.
    text: str
    speaker: str = ""  # The host, rank or process that printed it, where the log labels that.
    time: str = ""  # As in "2024-05-01 12:00:00". Only the first line after a timestamp has it.
    # Whether the line may still hold several that were joined with spaces.
    flattened: bool = False
    column: int = 0  # Where the text began, after the speaker's label. A prefix and an indent count.


def read_lines(excerpts: Sequence[Excerpt]) -> list[Line]:
    """Return the printed lines, unescaped and without prefixes.

    Blank lines and trainshed's own are left out.
    """
    lines = _lines_in_file_order(excerpts)
    is_export = bool(excerpts[0].events)
    if not is_export:  # An export's events are in order already.
        lines = _oldest_first(lines)
    # Fractions of a second were kept until now, since they help to tell the order.
    return [line._replace(time=line.time[:_WHOLE_SECONDS]) for line in lines]


def letters_of(text: str) -> str:
    """Return a text's letters, which stay the same when its times and numbers change."""
    return re.sub(r"[\W\d]+", "", text)


def _lines_in_file_order(excerpts: Sequence[Excerpt]) -> list[Line]:
    """Return a line for each piece that has text besides its prefix, or several for a very long piece.

    The piece "2024-05-01T12:00:00Z step 5" gives a line whose text is "step 5", with that time.
    """
    lines: list[Line] = []
    # A timestamp waits here for the next line that has text, since it may stand on a line of its own.
    pending_time = ""
    for number, exported_at, speaker, pieces in _split_lines(excerpts):
        pending_time = exported_at or pending_time
        is_flattened = len(pieces) >= _PIECES_OF_A_FLATTENED_LINE
        piece_end = 0  # Where the current piece ends in the speaker's text.
        for piece in pieces:
            piece_end += len(piece)
            if prefix := _PREFIX.match(piece):
                piece = piece[prefix.end() :]
                # A time that is already waiting, such as an export's, is preferred to the prefix's.
                if not pending_time and (stamp := _TIME.search(prefix[0])):
                    pending_time = stamp[0].replace("T", " ")
            # So far only the piece's front is cut off, so counting back from its end finds where its text begins.
            column = piece_end - len(piece.lstrip())
            piece = piece.strip().removesuffix(" |").rstrip()  # " |" is a table's right edge.

            # A very long line is read in overlapping parts, so that no pattern's cost can grow with it.
            for start in range(0, len(piece), _MAX_LINE_LENGTH):
                text = piece[start : start + _MAX_LINE_LENGTH + _OVERLAP]
                lines.append(Line(number, text, speaker, pending_time, is_flattened, column))
                pending_time = ""
    return lines


def _split_lines(excerpts: Sequence[Excerpt]) -> Iterator[tuple[int, str, str, list[str]]]:
    """Yield (line number, time, speaker, pieces) for each speaker on each line of the file.

    The time is empty unless the log is an export. The pieces are the lines that the speaker printed there.
    """
    for excerpt in excerpts:
        for event in _events_of(excerpt):
            # Unescaping can turn one line into several, so the text is split again afterwards.
            unescaped = "\n".join(pasting.plain_text(raw) for raw in event.text.split("\n"))
            for text in filter(None, unescaped.split("\n")):
                for speaker, printed in split_by_speaker(text):
                    # From OWN_PREFIX on, the text is trainshed's and not the program's.
                    pieces = split_flattened(printed.partition(OWN_PREFIX)[0])
                    yield event.line, event.time, f"{event.speaker} {speaker}".strip(), pieces


def _events_of(excerpt: Excerpt) -> Sequence[KeptEvent]:
    """Return an export's events. In any other log, each line becomes an event with no time and no speaker."""
    if excerpt.events:
        return excerpt.events
    no_time = ""
    no_speaker = ""
    numbered = enumerate(excerpt.text.split("\n"), excerpt.first_line)
    return [KeptEvent(number, no_time, no_speaker, text) for number, text in numbered]


def _oldest_first(lines: list[Line]) -> list[Line]:
    """Reverse the events of a text that lists the newest first, as one copied from Logs Insights does.

    Here an event is a line that has a time, with the lines below it that have none. Lines above the first event
    stay at the top.
    """
    starts = [index for index, line in enumerate(lines) if line.time]
    if not _is_newest_first([lines[start].time for start in starts]):
        return lines
    events = [lines[start:end] for start, end in itertools.pairwise([*starts, len(lines)])]
    return lines[: starts[0]] + [line for event in reversed(events) for line in event]


def _is_newest_first(times: list[str]) -> bool:
    """Return whether the times fall at least twice, and never rise."""
    falls = sum(above > below for above, below in itertools.pairwise(times))
    return falls >= 2 and all(above >= below for above, below in itertools.pairwise(times))
