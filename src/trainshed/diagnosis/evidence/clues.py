"""Finds everything in a log that might be the failure: exceptions, signals and tools' errors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from trainshed.diagnosis.evidence.tracebacks import (
    Traceback,
    find_tracebacks,
    last_places,
    named_exceptions,
    place_of,
)
from trainshed.diagnosis.rules.loading import Role
from trainshed.diagnosis.rules.matching import Hit, Matcher
from trainshed.diagnosis.text.lines import Line
from trainshed.model.diagnosis import Evidence, Frame

REASON_LIMIT = 1024
_MAX_QUOTE_LENGTH = 500
_MESSAGE_LINES = 6
_GRAPH_STACK_LINES = 200
_MAX_WORD_LENGTH = 60  # How far a quote goes back to start at a word.
_CALM_REACH = 400  # How many characters from an error a word such as "warning" still speaks of it.
_FLATTENED_CALM_REACH = 100
_GRAPH_NODE = re.compile(r"Node: '[^']*' *(?:\d+ root error\(s\) found\. *(?=\S))?")
_CALM = re.compile(
    r"\b(?:INFO|DEBUG|WARN|WARNING|Warning|warning|NOTICE)\b|[a-z]Warning\b"
    r"|^[IW] (?!.*OP_REQUIRES)\S+:\d+\]|^\[?[IW]\d{4} "
    r"|\b[Rr]etrying\b|\b[Ff]alling back\b|\b[Ss]kipping\b"
)
_RECOVERY = re.compile(
    r"(?i)(?:^|[,;.:(-] ?)(?:retrying|will retry|falling back|skipping|ignoring|continuing)\b"
)
_NEW_SUBJECT = re.compile(
    r"Traceback |File \"|During handling|The above exception|Command \"|ExitCode|ErrorMessage"
    r"|\[?\d{4}|[IWE]\d{4} "
    r"|sagemaker[-_]|(?:INFO|WARNING|ERROR)\b|\S*Warning|.{0,40}\d+%\||[-=*]{5}"
    r"|Uploading -|Failed -|Epoch |\{"
    r"|ProfilerReport|\S+ exited with code|Reason: |Aborting on"
)
_WRAPPER_NAMES = ("UnexpectedStatusException", "AlgorithmError", "ExecuteUserScriptError")
_TOOLKIT_COPY = re.compile(r'ErrorMessage "+ ?(?P<type>[\w.]*[a-z](?:Error|Exception))\b:?')
# AWS's template for custom images prints this above the traceback, which is often cut off.
_ANNOUNCED = re.compile(r"Exception during training: ?(?P<message>.*)")
_ENTRY_FUNCTIONS = ("<module>", "", "_run_module_as_main", "_bootstrap", "_wrap")


@dataclass(eq=False)
class Clue:
    """One sign of trouble in a log."""

    at: int  # The index of its line.
    speaker: str  # The host, rank or process that printed it.
    hit: Hit | None  # The rule that fits it best.
    evidence: list[Evidence]
    exception: str | None = None
    frames: list[Frame] = field(default_factory=list)
    # The clue of the exception that was being handled when this one was raised.
    earlier: "Clue | None" = None
    # Logged as a warning, or with word that the program goes on.
    calm: bool = False
    # Part of the toolkit's ErrorMessage or of a FailureReason, which repeat the log in part.
    copy: bool = False
    # A traceback beside which the program says that it goes on.
    handled: bool = False
    # Set where a later error of the chain, which is not to blame, shows that nothing caught this one.
    ended_the_script: bool = False

    @property
    def role(self) -> Role:
        return self.hit.rule.role if self.hit else "general"

    @property
    def kind(self) -> str:
        return self.hit.rule.kind if self.hit else "model_code"

    @property
    def fits_users_rule(self) -> bool:
        return self.hit is not None and self.hit.is_users_rule

    @property
    def uncaught(self) -> bool:
        """Whether nothing caught the exception, so that its traceback starts at the program's top."""
        if self.ended_the_script:
            return True
        return bool(self.frames) and self.frames[0].function in _ENTRY_FUNCTIONS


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


def scan_log(lines: Sequence[Line], matcher: Matcher) -> LogScan:
    """Find a log's tracebacks and clues, in the order of the log."""
    tracebacks, code = find_tracebacks(lines)
    scan = LogScan(lines, code=code)
    for found in tracebacks:
        if found.type:
            continue
        if found.headed:
            scan.unfinished.append(found)
        else:
            scan.dumps.append(found)
    by_line = {found.at: found for found in tracebacks}
    last_traceback = max(by_line, default=-1)
    clue_at: dict[int, Clue] = {}
    matcher.narrow_to("\n".join(line.text for line in lines))
    copies = _copied_lines(lines)
    aborting = False
    for index, line in enumerate(lines):
        if index in code:
            continue
        aborting = aborting or line.text.startswith("Aborting on container exit")
        if aborting and re.match(r"\S+ exited with code", line.text):
            continue  # Compose kills the other containers when the first one ends.
        hits = matcher.in_line(line.text)
        traceback = by_line.get(index)
        if hits and hits[0].rule.role == "noise" and (hits[0].is_users_rule or not traceback):
            continue
        if any(hit.rule.role == "ending" for hit in hits):
            scan.endings.append(index)
        if traceback and traceback.ignored:
            continue
        text = _exception_text(line.text, traceback)
        if not text and index > last_traceback and (announced := _ANNOUNCED.match(line.text)):
            text = f"Exception: {announced['message']}".rstrip()
        clue: Clue | None = None
        if text:
            clue = _exception_clue(lines, index, text, traceback, matcher)
        elif hits:
            clue = _line_clue(lines, index, hits)
        if clue and clue.role != "noise":
            clue.copy = index in copies
            clue.handled = traceback is not None and _recovers(lines, traceback)
            clue.earlier = clue_at.get(traceback.earlier.at) if traceback and traceback.earlier else None
            clue_at[index] = clue
            scan.clues.append(clue)
    return scan


def quote(line: Line, start: int = 0) -> Evidence:
    """Return a line as evidence, from near `start` if it is long or holds other lines too.

    `start` is the offset in the line of the words that matter.
    """
    if not line.flattened and start < _MAX_QUOTE_LENGTH // 2:
        start = 0
    elif " " in line.text[max(0, start - _MAX_WORD_LENGTH) : start]:
        start = line.text.rfind(" ", 0, start) + 1
    text = line.text[start:]
    return Evidence(
        line.number, text if len(text) <= _MAX_QUOTE_LENGTH else text[: _MAX_QUOTE_LENGTH - 3] + "..."
    )


def _copied_lines(lines: Sequence[Line]) -> set[int]:
    """Return the indexes of the lines in a FailureReason or in the toolkit's ErrorMessage."""
    copies: set[int] = set()
    in_message = False
    reason_left = 0
    for index, line in enumerate(lines):
        if line.text.startswith("Reason: "):
            reason_left = REASON_LIMIT
        elif line.text.startswith(('ErrorMessage "', 'Command "', "sagemaker")):
            in_message = line.text.startswith("ErrorMessage")
        if in_message or reason_left > 0:
            copies.add(index)
        reason_left -= len(line.text)
    return copies


def _recovers(lines: Sequence[Line], traceback: Traceback) -> bool:
    """Return whether the line before or after a traceback says that the program goes on."""
    beside = [
        *lines[max(traceback.start - 1, 0) : traceback.start],
        *lines[traceback.at + 1 : traceback.at + 2],
    ]
    return any(_RECOVERY.search(line.text, 0, 300) and "Warning" not in line.text for line in beside)


def _line_clue(lines: Sequence[Line], index: int, hits: list[Hit]) -> Clue:
    """Return the clue for a line that holds no exception, from the rules that fit it."""
    line = lines[index]
    hit = hits[0]
    if hit.rule.role == "symptom" and not hit.is_users_rule:
        # Of several signals on one line, the later ones are those that a launcher sent.
        hit = min((each for each in hits if each.rule.role == "symptom"), key=lambda each: each.start)
    # SageMaker reports the first two in a calm voice, and NCCL has no louder one.
    stated = hit.rule.kind == "capacity" or "from exiting process" in line.text or "NCCL WARN" in line.text
    calm = not hit.is_users_rule and not stated and _is_calm(line, hit.start)
    evidence = [quote(line, hit.start)]
    if hit.rule.role == "cause" and line.text.endswith(":"):
        evidence += map(quote, _message_lines(lines, index)[:1])
    return Clue(index, line.speaker, hit, evidence, calm=calm)


def _exception_clue(
    lines: Sequence[Line], index: int, text: str, traceback: Traceback | None, matcher: Matcher
) -> Clue:
    """Return the clue for the exception `text`, with the closest rule that fits it or its next lines.

    `index` is the exception's line. `traceback` is None for an exception that was printed
    without one.
    """
    line = lines[index]
    start = max(line.text.find(text[:20]), 0)
    frames = traceback.frames if traceback else []
    places = last_places(frames)
    evidence = [quote(line._replace(text=line.text[start:]))]
    following = _message_lines(lines, index)
    if "Graph execution error" in text and (message := _graph_message(lines, index)):
        evidence.append(quote(message))
        text = f"{text.partition(':')[0]}: {message.text}"
        following = []
    elif following and (" " not in text or text.endswith(":")):
        # The toolkit breaks the line after the exception's name.
        evidence.append(quote(following[0]))
        text = f"{text.rstrip(':')}: {following.pop(0).text.lstrip(': ')}"
    hit = matcher.in_exception(text, places)
    if not traceback and start and (hit is None or hit.rule.role == "general"):
        # A tool may say what it was doing, and then quote the exception.
        whole = matcher.in_exception(line.text)
        if whole and (hit is None or whole.rule.role == "cause"):
            hit = whole
            evidence[0] = quote(line, whole.start)
    if hit is None or hit.rule.role == "general":
        for count, more in enumerate(following, 1):
            closer = matcher.in_exception(
                " ".join([text, *(part.text for part in following[:count])]), places
            )
            if closer and closer.rule.role == "cause":
                hit = closer
                evidence.append(quote(more))
                break
    elif hit.start > _MAX_QUOTE_LENGTH - 100 and len(evidence) == 1:
        evidence.append(quote(line, start + hit.start))
    if traceback and hit and hit.rule.last_frame and not hit.is_users_rule:
        evidence = _deciding_frame(lines, traceback, hit.rule.last_frame) + evidence
    calm = not traceback and not (hit and hit.is_users_rule) and _is_calm(line, start)
    return Clue(index, line.speaker, hit, evidence, text[:_MAX_QUOTE_LENGTH], frames, calm=calm)


def _deciding_frame(lines: Sequence[Line], traceback: Traceback, pattern: str) -> list[Evidence]:
    """Quote the last frame that fits `pattern`, which is the evidence for a rule that goes by the place."""
    placed = zip(traceback.frames, traceback.frame_lines, strict=True)
    fitting = [at for frame, at in placed if re.search(pattern, place_of(frame))]
    return [quote(lines[at]) for at in fitting[-1:]]


def _exception_text(text: str, traceback: Traceback | None) -> str:
    """Return the exception that a line holds, looking inside any wrapper's message, or "" if it has none."""
    if traceback and not traceback.type.endswith(_WRAPPER_NAMES):
        return traceback.text
    if (copied := _TOOLKIT_COPY.match(text)) and not copied["type"].endswith(_WRAPPER_NAMES):
        message = text[copied.end() :].strip().removesuffix('"')
        return f"{copied['type']}: {message}".rstrip()
    # A name with no colon is a notebook's heading, or only a mention.
    names = [name for name in named_exceptions(text) if name[0].endswith(":")]
    for name in names:
        if not name["type"].endswith(_WRAPPER_NAMES):
            return text[name.start() :]
    return text[names[-1].start() :] if names else ""


def _message_lines(lines: Sequence[Line], index: int) -> list[Line]:
    """Return the lines after an exception's that may be the rest of its message."""
    first = lines[index]
    following: list[Line] = []
    for line in lines[index + 1 : index + 1 + _MESSAGE_LINES]:
        if line.speaker != first.speaker or line.text == ":":
            continue
        if _NEW_SUBJECT.match(line.text) or line.text == first.text:
            break
        following.append(line)
    return following


def _graph_message(lines: Sequence[Line], index: int) -> Line | None:
    """Return the message of a TensorFlow graph error, which comes after the stack that built the graph."""
    below = [
        line for line in lines[index + 1 : index + _GRAPH_STACK_LINES] if line.speaker == lines[index].speaker
    ]
    for line, following in zip(below, [*below[1:], None], strict=False):
        if node := _GRAPH_NODE.search(line.text):
            if node.end() < len(line.text):
                return line._replace(text=line.text[node.end() :])
            if following and "root error(s)" not in following.text:
                return following
        if following and following.text.startswith(("[[{{node", "[[node")):
            return line
    return None


def _is_calm(line: Line, start: int) -> bool:
    """Return whether the error at `start` was logged as a warning, or with word that the program goes on."""
    reach = _FLATTENED_CALM_REACH if line.flattened else _CALM_REACH
    before = line.text[max(0, start - reach) : start]
    if _CALM.search(before) and not re.search(r"\b(?:ERROR|CRITICAL|FATAL)\b", before):
        return True
    return bool(_RECOVERY.search(line.text, start, start + reach))
