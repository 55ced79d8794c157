"""Finds the clues in a log. A clue is anything that might be the failure: an exception, a signal or a tool's error.

`scan_log` makes a `Clue` of each exception, and of each other line that a rule fits. It marks each with what the
lines around it show. `ranking.py` then chooses the one that ended the job. This log has two clues:

    ValueError: bad shape
    Killed

The rule that fits a clue gives it a kind, such as "gpu_oom", and a role. `Role` in `rules/loading.py` lists all
of the roles. The main ones are these:

- A "cause" explains a failure. An error that no specific rule fits is "general".
- A "symptom" is an effect, like "Killed". A "bystander" says only that the trouble was elsewhere.
- A "stop" ended the job from outside, as Ctrl-C does.
- A "wrapper" only passes another error on, and an "ending" only says that the job failed.

A rank is one process of a distributed job. The toolkit is sagemaker-training, which starts the script in AWS's images.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trainshed.diagnosis.evidence.messages import (
    CPP_REASON,
    exception_text,
    graph_message,
    message_lines,
    reads_as_warning,
    recovers,
    undoubled,
)
from trainshed.diagnosis.evidence.tracebacks.finder import Traceback, find_tracebacks
from trainshed.diagnosis.evidence.tracebacks.frames import last_places, place_of
from trainshed.diagnosis.rules.loading import Role
from trainshed.diagnosis.rules.matching import Hit, Matcher
from trainshed.diagnosis.text.lines import Line
from trainshed.model.diagnosis import Evidence, Frame

REASON_LIMIT = 1024  # The most characters that SageMaker keeps of a FailureReason.
_MAX_QUOTE_LENGTH = 500
_MAX_WORD_LENGTH = 60  # How far a quote goes back to start at a word.
_LINES_TO_AN_INNER_TRACEBACK = 3  # A traceback at most this far below a wrapper is the one that it wraps.
_LINES_TO_HYDRAS_NOTE = 5  # How far below an exception Hydra's note is looked for.
_START_OF_AN_EXCEPTION = 20  # This many characters are enough to find an exception in its line.
# A match that starts further into an exception than this may be cut off in the exception's quote.
_LATE_IN_A_QUOTE = _MAX_QUOTE_LENGTH - 100
# AWS's template for custom images prints this above the traceback, which is often cut off.
_ANNOUNCED = re.compile(r"Exception during training: ?(?P<message>.*)")
# A traceback that starts in one of these starts at the top of a script, a notebook's cell or a worker.
# The empty name is that of a frame which names no function.
_ENTRY_FUNCTIONS = ("<module>", "<cell", "", "_run_module_as_main", "_bootstrap", "_wrap")


@dataclass(eq=False)
class Clue:
    """One sign of trouble in a log."""

    at: int  # The index of its line.
    speaker: str  # The host, rank or process that printed it.
    hit: Hit | None  # The rule that fits it best.
    evidence: list[Evidence]  # The lines to quote to the user.
    exception: str | None = None  # As in "ValueError: bad shape". None for a line that is no exception.
    frames: list[Frame] = field(default_factory=list)
    # The clue of the exception that was being handled when this one was raised.
    earlier: "Clue | None" = None
    # Logged as a warning, or with word that the program goes on.
    is_warning: bool = False
    # Part of the toolkit's ErrorMessage or of a FailureReason, which repeat the log in part.
    is_copy: bool = False
    # A traceback beside which the program says that it goes on.
    handled: bool = False
    # Whether its frames stand under "Traceback". Those of a stack that a message quotes do not.
    has_heading: bool = False
    # Something other than its own frames shows that the script ended with it: an uncaught exception that
    # wraps or follows it, C++'s "terminate called", or Hydra's note below it.
    ended_the_script: bool = False
    # Its message is another exception's traceback.
    wraps_another: bool = False
    # Its line stands where an exception would, but may be ordinary output.
    is_guess: bool = False
    # The whole message, of which `exception` is the first line.
    message: str = ""

    @property
    def role(self) -> Role:
        if self.wraps_another:
            return "wrapper"
        return self.hit.rule.role if self.hit else "general"

    @property
    def kind(self) -> str:
        return self.hit.rule.kind if self.hit else "model_code"

    @property
    def rule_name(self) -> str:
        return self.hit.rule.name if self.hit else ""

    @property
    def text(self) -> str:
        """The exception, or else the words that are quoted first."""
        return self.exception or self.evidence[0].text

    @property
    def line_number(self) -> int:
        """The line of the file that the user is shown, which is not the index `at`."""
        return self.evidence[0].line

    @property
    def is_own_error(self) -> bool:
        """Whether it is an error in its own right, and neither the effect nor the report of another."""
        return self.role in ("cause", "general")

    @property
    def is_mere_report(self) -> bool:
        """Whether it only says that the job failed, or passes another error on."""
        return self.role in ("wrapper", "ending")

    @property
    def is_echo(self) -> bool:
        """Whether it says only that a process lost contact with another, or waited for it in vain."""
        return self.role == "bystander" or self.kind == "distributed_timeout"

    @property
    def fits_users_rule(self) -> bool:
        return self.hit is not None and self.hit.is_users_rule

    @property
    def uncaught(self) -> bool:
        """Whether nothing caught the exception, so that its traceback starts at the program's top."""
        if self.ended_the_script:
            return True
        return bool(self.frames) and self.frames[0].function in _ENTRY_FUNCTIONS and not self.in_thread

    @property
    def in_thread(self) -> bool:
        """Whether the exception ended only a thread."""
        return bool(self.frames) and self.frames[0].file.endswith("threading.py")

    @property
    def is_fatal(self) -> bool:
        """Whether the clue itself shows that its process ended."""
        return self.uncaught or self.role == "stop" or bool(self.hit and self.hit.rule.is_fatal)


@dataclass
class LogScan:
    """A log's lines, and all that one pass over them found."""

    lines: Sequence[Line]
    clues: list[Clue] = field(default_factory=list)
    # Indexes of the lines which show that the job failed.
    endings: list[int] = field(default_factory=list)
    # Indexes of the lines that are frames and source code.
    code: set[int] = field(default_factory=set)
    # Tracebacks that stop before their exception.
    unfinished: list[Traceback] = field(default_factory=list)
    # Stacks that belong to no exception, such as faulthandler's.
    dumps: list[Traceback] = field(default_factory=list)


class _Message(NamedTuple):
    """An exception's words, which may be spread over several lines."""

    text: str  # As in "ValueError: bad shape".
    continuation: Line | None  # The later line from which `text` was completed, if there is one.
    following: list[Line]  # Further lines that may belong to the message.


def scan_log(lines: Sequence[Line], matcher: Matcher) -> LogScan:
    """Find a log's tracebacks and clues, in the order of the log."""
    tracebacks, code = find_tracebacks(lines)
    scan = LogScan(lines, code=code)
    without_exception = [found for found in tracebacks if not found.type]
    scan.unfinished = [found for found in without_exception if found.has_heading]
    scan.dumps = [found for found in without_exception if not found.has_heading]

    # For speed, drop the rules' patterns that need a word which this log lacks.
    matcher.narrow_to("\n".join(line.text for line in lines))
    copies = _copied_lines(lines)
    clue_at: dict[int, Clue] = {}  # By the index of the clue's line.
    for clue, traceback in _read_clues(scan, tracebacks, matcher):
        clue.is_copy = clue.at in copies
        clue.ended_the_script = _has_hydras_note_below(lines, clue.at)
        if traceback:
            clue.handled = recovers(lines, traceback)
            clue.has_heading = traceback.has_heading
            clue.is_guess = traceback.is_guess and clue.hit is None
            clue.earlier = clue_at.get(traceback.earlier.at) if traceback.earlier else None
        clue_at[clue.at] = clue
        _resolve_wrapping(scan, clue, traceback)
        scan.clues.append(clue)
    return scan


def quote(line: Line, start: int = 0) -> Evidence:
    """Return a line as evidence, cut to a length that can be shown.

    `start` is the offset of the words that matter. The quote leaves out what comes before them only if they lie
    far into the line, or if the line may be several that were joined.
    """
    is_near_the_start = start < _MAX_QUOTE_LENGTH // 2
    if is_near_the_start and not line.flattened:
        start = 0
    elif " " in line.text[max(0, start - _MAX_WORD_LENGTH) : start]:
        start = line.text.rfind(" ", 0, start) + 1  # Go back to the start of the word.
    text = line.text[start:]
    if len(text) > _MAX_QUOTE_LENGTH:
        text = text[: _MAX_QUOTE_LENGTH - 3] + "..."
    return Evidence(line.number, text)


def _copied_lines(lines: Sequence[Line]) -> set[int]:
    """Return the indexes of the lines in a FailureReason or in the toolkit's ErrorMessage.

    A FailureReason opens with "Reason: " and has no closing mark, so it is taken to be as long as it can be. An
    ErrorMessage lasts until the toolkit's `Command "` line, or the next line that starts with "sagemaker".
    """
    copies: set[int] = set()
    in_message = False
    reason_left = 0  # How many more characters may belong to a FailureReason.
    for index, line in enumerate(lines):
        if line.text.startswith("Reason: "):
            reason_left = REASON_LIMIT
        elif line.text.startswith(('ErrorMessage "', 'Command "', "sagemaker")):
            in_message = line.text.startswith("ErrorMessage")
        if in_message or reason_left > 0:
            copies.add(index)
        reason_left -= len(line.text)
    return copies


def _read_clues(
    scan: LogScan, tracebacks: list[Traceback], matcher: Matcher
) -> Iterator[tuple[Clue, Traceback | None]]:
    """Yield each clue with its traceback, if it has one. On the way, fill in `scan.endings`.

    A line gives a clue if it holds an exception or a rule fits it. The role "noise" marks what is known to be harmless.
    """
    lines = scan.lines
    code = scan.code
    traceback_at = {found.at: found for found in tracebacks}  # By the index of the exception's line.
    last_traceback = max(traceback_at, default=-1)
    aborting = False  # Whether Docker Compose, which runs the SDK's local mode, is stopping the containers.
    for index, line in enumerate(lines):
        if index in code:
            continue
        aborting = aborting or line.text.startswith("Aborting on container exit")
        if aborting and re.match(r"\S+ exited with code", line.text):
            continue  # Compose kills the other containers when the first one ends.

        hits = matcher.in_line(line.text)  # The best comes first.
        traceback = traceback_at.get(index)
        is_noise = hits and hits[0].rule.role == "noise"
        # A traceback's exception is judged below by its whole message, unless a user's rule calls its line noise.
        if is_noise and (hits[0].is_users_rule or not traceback):
            continue
        if any(hit.rule.role == "ending" for hit in hits):
            scan.endings.append(index)
        if traceback and traceback.ignored:
            continue  # Python itself reported it and went on, as for an error in a destructor.

        exception = exception_text(line.text, traceback)
        # An announced error stands in for an exception only if no traceback follows to show the real one.
        if not exception and index > last_traceback and (announced := _ANNOUNCED.match(line.text)):
            exception = f"Exception: {announced['message']}".rstrip()
        if exception:
            clue = _exception_clue(lines, index, exception, traceback, matcher)
        elif hits and not _heads_a_notebook_traceback(lines, index):
            clue = _line_clue(lines, index, hits)
        else:
            continue
        if clue.role != "noise":
            yield clue, traceback


def _exception_clue(
    lines: Sequence[Line], index: int, exception: str, traceback: Traceback | None, matcher: Matcher
) -> Clue:
    """Return the clue for the exception in the line at `index`. It may have been printed without a traceback."""
    line = lines[index]
    start = max(line.text.find(exception[:_START_OF_AN_EXCEPTION]), 0)  # Its offset in the line.
    message = _read_message(exception, lines, index)
    hit, evidence = _match_exception(line, start, message, traceback, matcher)
    if traceback and hit and hit.rule.last_frame and not hit.is_users_rule:
        evidence = _deciding_frame(lines, traceback, hit.rule.last_frame) + evidence
    is_surely_an_error = traceback is not None or (hit is not None and hit.is_users_rule)
    return Clue(
        at=index,
        speaker=line.speaker,
        hit=hit,
        evidence=evidence,
        exception=message.text[:_MAX_QUOTE_LENGTH],
        frames=traceback.frames if traceback else [],
        is_warning=not is_surely_an_error and reads_as_warning(lines, index, start),
        message=" ".join([message.text, *(part.text for part in message.following)]),
    )


def _read_message(exception: str, lines: Sequence[Line], index: int) -> _Message:
    """Return an exception's words. If its message starts on a later line than its name, the two are joined."""
    following = message_lines(lines, index)
    # TensorFlow gives the reason for such an error only after a further stack.
    if "Graph execution error" in exception and (reason := graph_message(lines, index)):
        text = f"{exception.partition(':')[0]}: {reason.text}"
        return _Message(undoubled(text), continuation=reason, following=[])
    # The toolkit breaks the line after the exception's name. A message may also break after a colon, or after
    # the quotation mark that opens a value.
    is_incomplete = " " not in exception or exception.endswith((":", " '"))
    if following and is_incomplete:
        first, *rest = following
        text = f"{exception.rstrip(':')}: {first.text.lstrip(': ')}"
        return _Message(undoubled(text), continuation=first, following=rest)
    return _Message(undoubled(exception), continuation=None, following=following)


def _match_exception(
    line: Line, start: int, message: _Message, traceback: Traceback | None, matcher: Matcher
) -> tuple[Hit | None, list[Evidence]]:
    """Return the rule that best fits the exception at `start` in the line, and the quotes that show why.

    The exception's own text is tried first, then its whole line, and then the further lines of its message.
    """
    places = last_places(traceback.frames if traceback else [])  # "file:function", which a rule may require.
    hit = matcher.in_exception(message.text, places)
    evidence = [quote(line._replace(text=line.text[start:]))]
    if message.continuation:
        evidence.append(quote(message.continuation))

    # A tool may say what it was doing, and then quote the exception.
    is_quoted_by_a_tool = not traceback and start > 0
    if is_quoted_by_a_tool and (better := _better_hit_in_line(line, hit, matcher)):
        hit = better
        evidence[0] = quote(line, hit.start)

    if hit is None or hit.rule.role in ("general", "symptom"):
        if found := _cause_further_down(message, places, matcher):
            hit, deciding_line = found
            evidence.append(quote(deciding_line))
    elif hit.start > _LATE_IN_A_QUOTE and not message.continuation:
        # The first quote may end before the words that the rule matched.
        evidence.append(quote(line, start + hit.start))
    return hit, evidence


def _better_hit_in_line(line: Line, hit: Hit | None, matcher: Matcher) -> Hit | None:
    """Return the rule that fits the whole line, if it tells more than `hit`, which fits the exception alone."""
    if hit is None:
        return matcher.in_exception(line.text)
    if hit.rule.role != "general":
        return None
    in_whole_line = matcher.in_exception(line.text)
    return in_whole_line if in_whole_line and in_whole_line.rule.role == "cause" else None


def _cause_further_down(message: _Message, places: list[str], matcher: Matcher) -> tuple[Hit, Line] | None:
    """Add the message's lines one by one until a rule knows the cause. Return that rule and the last line added."""
    text = message.text
    for line in message.following:
        text = f"{text} {line.text}"
        hit = matcher.in_exception(text, places)
        if hit and hit.rule.role == "cause":
            return hit, line
    return None


def _deciding_frame(lines: Sequence[Line], traceback: Traceback, pattern: str) -> list[Evidence]:
    """Quote the last frame that fits `pattern`, which is the `last_frame` of a rule that looks at frames too."""
    frames_with_lines = zip(traceback.frames, traceback.frame_lines, strict=True)
    fitting = [at for frame, at in frames_with_lines if re.search(pattern, place_of(frame))]
    return [quote(lines[fitting[-1]])] if fitting else []


def _heads_a_notebook_traceback(lines: Sequence[Line], index: int) -> bool:
    """Return whether a line is the "KeyboardInterrupt" that a notebook prints to the left of "Traceback"."""
    line = lines[index]
    if index + 1 == len(lines) or line.text != "KeyboardInterrupt":
        return False
    following = lines[index + 1]
    return following.number == line.number and following.text.startswith("Traceback")


def _line_clue(lines: Sequence[Line], index: int, hits: list[Hit]) -> Clue:
    """Return the clue for a line that holds no exception, from the rules that fit it."""
    line = lines[index]
    hit = hits[0]
    if hit.rule.role == "symptom" and not hit.is_users_rule:
        # Of several signals on one line, the later ones are those that a launcher sent.
        hit = min((each for each in hits if each.rule.role == "symptom"), key=lambda each: each.start)
    is_warning = not _is_surely_an_error(line, hit) and reads_as_warning(lines, index, hit.start)
    evidence = [quote(line, hit.start)]
    following = message_lines(lines, index)
    if hit.rule.role == "cause" and line.text.endswith(":") and following:
        evidence.append(quote(following[0]))
    message = " ".join(each.text for each in (line, *following))
    return Clue(index, line.speaker, hit, evidence, is_warning=is_warning, message=message)


def _is_surely_an_error(line: Line, hit: Hit) -> bool:
    """Return whether a line is an error even if it reads as a warning."""
    # SageMaker words a lack of capacity and an exiting process mildly, and NCCL (NVIDIA's library for traffic
    # between GPUs) logs its errors as WARN.
    is_worded_mildly = (
        hit.rule.kind == "capacity" or "from exiting process" in line.text or "NCCL WARN" in line.text
    )
    return is_worded_mildly or hit.is_users_rule or hit.rule.role == "stop"


def _has_hydras_note_below(lines: Sequence[Line], index: int) -> bool:
    """Return whether Hydra, a library for configuration, says that it cut the top off this uncaught traceback."""
    below = lines[index + 1 : index + 1 + _LINES_TO_HYDRAS_NOTE]
    return any("HYDRA_FULL_ERROR" in line.text for line in below)


def _resolve_wrapping(scan: LogScan, clue: Clue, traceback: Traceback | None) -> None:
    """Mark or remove the scan's last clue, if it only wraps or announces this new one.

    If the previous clue ended the script, the new one is marked as having done so.
    """
    if not scan.clues or scan.clues[-1].speaker != clue.speaker:
        return
    previous = scan.clues[-1]
    if traceback and _introduces(previous, traceback, scan.lines):
        previous.wraps_another = True
    if clue.message.startswith(CPP_REASON) and "terminate called" in previous.message:
        # C++ prints "terminate called" and then the reason on the next line. Only the reason is kept.
        scan.clues.pop()
        clue.ended_the_script = clue.is_own_error
    elif traceback and previous.role == "wrapper" and previous.uncaught:
        # Ray, DataLoader and spawn print a worker's traceback as the message of their own exception.
        follows_closely = traceback.start - previous.at <= _LINES_TO_AN_INNER_TRACEBACK
        clue.ended_the_script |= follows_closely


def _introduces(clue: Clue, traceback: Traceback, lines: Sequence[Line]) -> bool:
    """Return whether an exception with no known cause has this traceback as the rest of its message."""
    if clue.role != "general" or clue.fits_users_rule or not clue.frames:
        return False
    if not traceback.has_heading or traceback.start != clue.at + 1:
        return False
    if traceback.is_inner:
        return True
    # "RuntimeError: the worker failed:" introduces what follows. A bare "RuntimeError:" does not count, since
    # another rank may have printed over the rest of that line.
    text = lines[clue.at].text
    return text.endswith(":") and " " in text
