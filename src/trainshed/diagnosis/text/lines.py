"""Recovers the lines that programs printed from the lines of a pasted file.

A pasted log may be flattened, which means that its line breaks have become spaces. Such text is
split again at the labels of speakers (hosts, ranks and processes), and at words that are known
to open or close a line. A rank is one process of a distributed job. For example, this gives two lines, whose
speakers are "rank0" and "rank1":

    [rank0]: step 5 [rank1]: KeyError: 'lr'

An export is a log that a tool saved in a structured form, such as CloudWatch's JSON or CSV.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trainshed.diagnosis.text import pasting
from trainshed.diagnosis.text.excerpts import Excerpt, KeptEvent

OWN_PREFIX = "[trainshed] "  # Opens the lines that trainshed adds to a job's log.
TRACEBACK_HEADING = "Traceback (most recent call last)"
# Python prints one of these between two chained tracebacks: the second was raised while handling the first.
CHAIN_LINKS = ("During handling of the above exception", "The above exception was the direct cause")
# pip fetches a package: `Downloading numpy-1.26.4.tar.gz`
PIP_DOWNLOAD = r"(?:Downloading|Using cached) \S+\.(?:whl|tar\.gz)"
_MAX_LINE_LENGTH = 3000
_OVERLAP = 200  # The characters that two neighbouring parts of a longer line share.
_PIECES_OF_A_FLATTENED_LINE = 5  # A text that splits into this many lines, or more, counts as flattened.

_STAMP = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d"  # `2024-05-01 12:00:00`
# Who printed a line. In a flattened log these also show where each line began.
# Each alternative needs exactly one named group, because `_by_speaker` takes the name from `lastgroup`.
_SPEAKER = re.compile(
    # Docker Compose in the SDK's local mode, from the start of a word: `x7k2p-algo-1-ab3cd  |`
    r"(?<![\w-])(?P<compose>(?:[\w-]{1,40}[-_])?(?:algo-\d+[\w-]{0,20}|sagemaker-local)) +\|"
    # mpirun: `[1,0]<stdout>:` or `[1,mpirank:0,algo-1]<stderr>:`
    r"|\[(?P<mpi>\d+,(?:mpirank:)?\d+)(?:,[\w-]+)?\] ?(?:<std(?:out|err)>)?:"
    r"|\[(?P<rank>(?:rank|default)\d+)\]:"  # PyTorch: `[rank0]:`
    r"|\((?P<ray>(?:\w+ )?pid=\d+)(?:, ip=[\d.]+)?\) "  # Ray: `(Worker pid=42, ip=10.0.0.2) `
    r"|^\[?(?P<host>algo-\d+)(?:\] |: | {2})"  # A SageMaker host: `[algo-1] ` or `algo-1: `
    r"|^ {0,3}(?P<srun>\d{1,4}):(?: |$)"  # Slurm's srun --label, which pads the number: ` 3: `
    r"|^\[(?P<pod>(?:pod/|Pod )[\w./-]+)\]:? "  # Kubernetes: `[pod/train-0/main] `
    # pdsh, with which DeepSpeed starts its hosts, puts a host's name or address first: `node1: `
    # The name must have a digit, and the lookahead rules out ordinary output such as "epoch1: ".
    r"|^(?!python|rank|step|epoch|layer|top|\S*error:)"
    r"(?P<pdsh>[a-z][a-z_.-]{1,40}\d[a-z\d.-]{0,40}|\d+(?:\.\d+){3}|localhost):(?: |$)"
)
# Matches at a place that is surely inside a printed line: after no space, or after an exception's name and
# its ": ". Any other space may be where a flattened line ended.
_MID_LINE = re.compile(r"(?<=\S)|(?<=\w: )|(?<=>:: )")
# What viewers and tools put before a line: quoting marks, times, streams and the tags of Metaflow and Airflow.
_PREFIX = re.compile(
    r"(?:\s*(?:"
    r"[|>](?= |$)"  # A table's edge or a quotation's mark: `> `
    r"|(?:[\w-]+/algo-[\w-]+ +)?"  # A time may have CloudWatch's stream, such as "job/algo-1-17", before it.
    rf"{_STAMP}(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d| UTC)?"  # `2024-05-01T12:00:00.123+00:00`
    r"(?::(?= )|(?![\w:.,]))"  # Either ": " follows, or the time ends here, so that no part of one matches.
    r"(?: [\w-]+/algo-[\w-]+)?"  # The stream may also stand after the time.
    r"|\[[\w/-]+ \(pid \d+\)\]"  # Metaflow: `[17/train/2 (pid 42)]`
    r"|std(?:out|err) [FP](?= |$)"  # A container runtime's log, as Kubernetes keeps it: `stdout F`
    # Airflow: `[2024-05-01T12:00:00.123+0000] {sagemaker.py:88} INFO -`
    rf"|\[{_STAMP}[^\]]{{0,20}}\] \{{+[\w.]+:\d+\}}+ (?:INFO|WARNING) -"
    r"))+"
)
_TIME = re.compile(rf"{_STAMP}(?:[.,]\d+)?")
_WHOLE_SECONDS = len("YYYY-MM-DD HH:MM:SS")
# Words that open a line, wherever they are found.
# `(?<= )` asks for the space that a line break has become.
_OPENING = re.compile(
    # For speed, the first character is tested first. A new alternative's first character must be added here.
    r"(?=[TFDCERWIKMuSt\d\[-])(?:"
    # "Original Traceback" is one heading, which PyTorch's DataLoader prints.
    r"(?<!Original )Traceback \(most recent call last\)"
    r"|File \"[^\"]{1,300}\", line \d"  # A traceback's frame: `File "train.py", line 3`
    # A notebook's frames and failing line: ` File /a/b.py:3, in f`, ` Cell In[2], line 3`, ` ----> 3 f()`
    r"|(?<= )(?:File \S{1,300}:\d+, in |Cell In ?\[\d+\], line|-+> \d+ )"
    r"|During handling of the above exception|The above exception was the direct cause"
    # The parts of SageMaker's report of a failure: ` ExitCode 1` or ` Reason: AlgorithmError`
    r"|(?<= )(?:ErrorMessage \"|Command \"/|ExitCode -?\d|ExtraInfo \"|Reason: (?=[A-Z]\w+Error|Client))"
    # A log level: `done ERROR: bad`. After a colon, a digit or "]", it follows its own line's label or time.
    r"|(?<=\S )(?<!: )(?<!\d )(?<!\] )(?:ERROR|WARNING|INFO)[:!]"
    r"|(?<= )(?:usage: |Error response from daemon|Invoking script with|Successfully installed )"
    r"|(?<= )(?:Failed to delete: |Exception during training: |SM_[A-Z0-9_]+=)"
    r"|(?<= )(?:MPI_ABORT was|terminate called |Execution halted)"
    # Google's glog, the built-in algorithms and R: ` E0501 12:00`, ` [05/01/2024 12:00`, ` Error in f(x) : `
    r"|(?<= )(?:\[?[IWE]\d{4} \d\d:|\[\d\d/\d\d/\d{4} |Error in \S+ : )"
    rf"|(?<= )(?:{PIP_DOWNLOAD}"
    # A shell's "Killed", before the end or a date. After a colon or a process's id, it is inside a line.
    r"|(?<![:\d] )Killed(?=$| \d{4}-))"
    # A time, unless a sentence gives it, as after "started at" or "start:". `...2024-05-01 12:00:00`
    rf"|(?<=[ .\]])(?<!: )(?<!at )(?<!AT ){_STAMP}"
    # SageMaker's own line, glued to an unfinished one: `50%2024-05-01 12:00:00,123 sagemaker-training-toolkit`
    rf"|(?<=\S){_STAMP},\d{{3}} sagemaker"
    r")"
)
# Words that end a line, although the next one is often glued on.
_CLOSING = re.compile(
    r"Training in progress\.*|Uploading generated training model\.*"
    r"|Downloading (?:input data|the training image)\.*"
    r'|Command "[^"]{1,3000}"'
    r"|(?:algo-[\w-]{1,30}|sagemaker-local) exited with code \d+"
)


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
            column = piece_end - len(piece.lstrip())
            piece = piece.strip().removesuffix(" |").rstrip()  # " |" is a table's right edge.
            # A very long line is read in overlapping parts, so that no pattern's cost can grow with it.
            for start in range(0, len(piece), _MAX_LINE_LENGTH):
                text = piece[start : start + _MAX_LINE_LENGTH + _OVERLAP]
                lines.append(Line(number, text, speaker, pending_time, is_flattened, column))
                pending_time = ""
    is_export = bool(excerpts[0].events)
    if not is_export:  # An export's events are in order already.
        lines = _oldest_first(lines)
    return [line._replace(time=line.time[:_WHOLE_SECONDS]) for line in lines]


def letters_of(text: str) -> str:
    """Return a text's letters, which stay the same when its times and numbers change."""
    return re.sub(r"[\W\d]+", "", text)


def _split_lines(excerpts: Sequence[Excerpt]) -> Iterator[tuple[int, str, str, list[str]]]:
    """Yield a tuple for each speaker on each line of the file.

    It holds the line's number, its time in an export, the speaker, and the lines that the speaker printed there.
    """
    for excerpt in excerpts:
        numbered = enumerate(excerpt.text.split("\n"), excerpt.first_line)
        # In a log that is no export, each line of the file stands for an event with no time or speaker.
        for event in excerpt.events or [KeptEvent(number, "", "", raw) for number, raw in numbered]:
            # Unescaping can turn one line into several, so the text is split again afterwards.
            unescaped = "\n".join(pasting.plain_text(raw) for raw in event.text.split("\n"))
            for text in filter(None, unescaped.split("\n")):
                for speaker, printed in _by_speaker(text):
                    pieces = _by_opening(printed.partition(OWN_PREFIX)[0])
                    yield event.line, event.time, f"{event.speaker} {speaker}".strip(), pieces


def _by_speaker(text: str) -> Iterator[tuple[str, str]]:
    """Split a line at the labels of hosts and ranks, and yield each speaker with its text."""
    start = 0
    speaker = ""
    style = None  # Which of `_SPEAKER`'s groups the last label matched.
    if ">:" in text:  # The end of mpirun's tag, as in `[1,0]<stdout>:`.
        text = _without_repeated_tags(text)
    for match in _SPEAKER.finditer(text):
        before = text[start : match.start()]
        name = match[match.lastgroup or 0]
        directly_follows_a_label = start > 0 and not before.strip()
        if directly_follows_a_label and match.lastgroup != style:
            name = f"{speaker} {name}"  # `[algo-1] [rank0]:` is one speaker, "algo-1 rank0".
        elif before:
            yield speaker, before
        speaker = name
        start = match.end()
        style = match.lastgroup
    yield speaker, text[start:]


def _without_repeated_tags(text: str) -> str:
    """Drop the tags that mpirun puts in the middle of a line, as it tags each piece of output that it reads."""
    previous = ""

    def keep_or_drop(match: re.Match[str]) -> str:
        nonlocal previous
        repeated = match.lastgroup == "mpi" and match[0] == previous and _MID_LINE.match(text, match.start())
        previous = match[0]
        return "" if repeated else match[0]

    return _SPEAKER.sub(keep_or_drop, text)


def _by_opening(text: str) -> list[str]:
    """Split a flattened text at the words that are known to open or close a line."""
    starts = {0, len(text), *(match.start() for match in _OPENING.finditer(text))}
    # For speed, `_CLOSING` is tried only on a text that may have a status such as `Training - `, or its other words.
    if "ing - " in text or 'Command "' in text or "exited with" in text:
        starts.update(match.end() for match in _CLOSING.finditer(text))
    return [text[start:end] for start, end in itertools.pairwise(sorted(starts))]


def _oldest_first(lines: list[Line]) -> list[Line]:
    """Reverse the events of a text that lists the newest first, as one copied from Logs Insights does.

    An event is a line that has a time, with the lines below it that have none. A text counts as newest first
    if its times fall at least twice and never rise.
    """
    starts = [index for index, line in enumerate(lines) if line.time]
    steps = [(lines[one].time, lines[other].time) for one, other in itertools.pairwise(starts)]
    falls = sum(one > other for one, other in steps)
    is_newest_first = falls >= 2 and all(one >= other for one, other in steps)
    if not is_newest_first:
        return lines
    events = [lines[start:end] for start, end in itertools.pairwise([*starts, len(lines)])]
    return lines[: starts[0]] + [line for event in reversed(events) for line in event]
