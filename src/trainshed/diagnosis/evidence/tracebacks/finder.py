"""Finds Python tracebacks in a log, whether plain, from a notebook or boxed by the library rich.

    Traceback (most recent call last):        the heading
      File "train.py", line 3, in main        a frame (frames.py)
        rate = settings["lr"]                 the frame's source code
    KeyError: 'lr'                            the exception, which ends the traceback (exception_names.py)

`evidence/clues.py` calls `find_tracebacks`, which also returns the "stack lines". Those are the lines that hold only a
traceback's heading, frames, source code or decoration, as the first three above do. They are not the program's output.

Real logs are less tidy than the example:

- Tracebacks may be interleaved. So each speaker, which is a host or a process whose lines have a label, gets a
  `_Reader` of its own.
- Ordinary output may fall inside a traceback, and "Accuracy: 0.9" has the form of an exception. Such a line is only a
  guess, which is taken back if another frame follows soon.
- A traceback is flattened if pasting has joined its lines. A frame, its code and the exception may then share a line.
- A stack dump is frames with no heading and no exception, as faulthandler prints after a crash.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from trainshed.diagnosis.evidence.tracebacks.exception_names import (
    is_surely_an_exception,
    name_in_traceback,
    name_printed_over_code,
    named_exceptions,
)
from trainshed.diagnosis.evidence.tracebacks.frames import FRAME_PATTERNS, PLAIN_FRAME, RICH_FRAME
from trainshed.diagnosis.text.lines import CHAIN_LINKS, TRACEBACK_HEADING, Line
from trainshed.model.diagnosis import Frame

# Source code as IPython and rich show it: `----> 3 main()` or `│ ❱ 3 │ main()`
_NUMBERED_SOURCE = re.compile(
    r"(?:│ *)?"  # The edge of rich's box.
    r"(?P<arrow>-*> *|❱ +)?"  # Marks the line that failed.
    r"(?P<line>\d{1,6})(?: +|$)"
    r"(?:│ *)*"  # rich draws a bar for each level of indent.
    r"(?P<source>.*)"
)
# A line of a traceback that is neither a frame, source code nor the exception.
_DECORATION = re.compile(
    r"[│╭╰]"  # rich's box.
    r"|[\^~ ]+$"  # Python's marks under the failing expression: `~~~^^^`
    r"|\(\.\.\.|\.\.\.<\d+ lines>|\[Previous line repeated"  # Lines left out: `(...)` or `...<5 lines>...`
    r"|[-─ ]+$"  # A horizontal line.
)
# The start of a line that is source code, however it is indented.
_STATEMENT = re.compile(r"(?:raise|except|assert|return|if) ")
_HEADING_END = "call last)"  # The last words of TRACEBACK_HEADING.
# Python never prints this heading. An interpreter that it has called does, such as TorchScript's.
_INNER_HEADING = re.compile(r"Traceback of [\w, ]{1,60} \(most recent call last\)")
# A line that announces a traceback which Python reports and then goes on from.
_ANNOUNCES_IGNORED = re.compile(
    r"Exception ignored|Error in atexit|--- Logging error ---|Error in sys\.excepthook|disabling SMDebug"
)
# If a traceback's first frame is one of these functions, Python has printed the error and gone on.
_CLEANS_UP_AT_EXIT = ("_run_finalizers", "_exitfunc", "__del__")
# What follows a frame is its source code, unless it reads as a message.
_LOG_WORDS = re.compile(
    r"^[A-Z][a-z]+(?: [a-z]|$)"  # A sentence, or a capitalised word alone: `Loading the data` or `Killed`
    r"|^[^(\"']*(?:ERROR|INFO|Training job)"  # After a bracket or a quote, these words may be a call's text.
    r"|^Command \""  # SageMaker's report of the command that failed.
    r"|^\S+: line \d"  # A shell: `run.sh: line 3`
)
_MAX_SOURCE_LENGTH = 200
_SOURCE_INDENT = 2  # How much further than its frame Python indents a line of source code.
_LINES_AFTER_A_GUESS = 3  # A traceback that goes on within this many lines did not end at a guessed name.
_LINES_AFTER_AN_ANNOUNCEMENT = 3  # A traceback this soon after `_ANNOUNCES_IGNORED` is the announced one.
_LINES_WITHOUT_A_FRAME = 12  # After this many, a traceback is taken to be cut off.


@dataclass
class Traceback:
    """One traceback or stack dump. Positions are indexes of lines."""

    start: int  # The line of the heading, or else of the first frame.
    at: int = -1  # The exception's line, or -1 if it has none.
    type: str = ""  # The exception's class. It is empty when the log stops before the exception.
    text: str = ""  # The exception's line, from the class's name on.
    frames: list[Frame] = field(default_factory=list)
    frame_lines: list[int] = field(default_factory=list)  # The line of each frame.
    # The exception that was being handled when this one was raised.
    earlier: "Traceback | None" = None
    # Python reported it and went on, as it does for an error in a destructor.
    ignored: bool = False
    # Whether it has a "Traceback" heading. A stack dump has none.
    has_heading: bool = False
    # Its heading shows that it is part of another exception's message.
    is_inner: bool = False
    # Only its place below a frame suggests that the line at `at` is an exception.
    is_guess: bool = False


def find_tracebacks(lines: Sequence[Line]) -> tuple[list[Traceback], set[int]]:
    """Return the tracebacks, and the indexes of their stack lines."""
    found: list[Traceback] = []
    stack_lines: set[int] = set()
    readers: dict[str, _Reader] = {}
    for index, line in enumerate(lines):
        if line.speaker not in readers:
            readers[line.speaker] = _Reader(found)
        if readers[line.speaker].take(index, line):
            stack_lines.add(index)
    return found, stack_lines


class _Reader:
    """Collects the tracebacks in one speaker's lines, which `take` is given one by one.

    1. A heading, or a frame outside any traceback, opens a traceback (`_begin`).
    2. Each frame is added to the open traceback (`_take_frame`). Any other line may be decoration, the last frame's
       source code or the exception (`_take_other`).
    3. The exception closes it (`_close`). After a guess it stays open for a few lines, and a further frame takes the
       guess back.
    4. A chain link, such as "During handling of the above exception", makes the closed traceback the `earlier` of
       the next one.

    `take` and every `_take` method return True for a stack line, and False for an exception or ordinary output.
    """

    def __init__(self, found: list[Traceback]) -> None:
        """Start outside any traceback. Each new one is added to `found`, which all readers share."""
        self._found = found
        self._open: Traceback | None = None  # The one that is being read.
        self._closed: Traceback | None = None  # The last one that reached its exception.
        self._chained = False  # The next traceback was raised while `_closed` was being handled.
        self._ignored_until = -1  # A traceback that begins by this line is one that Python ignored.
        # How far below the last frame we are, not counting decoration. The frame's source code is at 1.
        self._since_frame = 0
        self._wrapped = ""  # The start of a frame that rich has broken across lines.
        self._frame_line: Line | None = None  # The line of the last frame.

    def take(self, index: int, line: Line) -> bool:
        """Read a line, and return whether it is a stack line."""
        text = line.text
        if self._open and self._open.is_guess and index > self._open.at + _LINES_AFTER_A_GUESS:
            self._open = None  # No frame has followed the guessed exception, so the guess stands.
        if _ANNOUNCES_IGNORED.search(text):
            self._ignored_until = index + _LINES_AFTER_AN_ANNOUNCEMENT

        # The line may come between two tracebacks, or start one.
        if text.startswith(CHAIN_LINKS):
            return self._take_chain_link()
        if TRACEBACK_HEADING in text:
            return self._take_heading(index, text)
        if _INNER_HEADING.match(text):
            return self._take_inner_heading(index)

        # It may be a frame. Those of rich and old IPython, as in `a.py:3 in main`, count only within a traceback.
        if text.startswith("│"):  # The edge of rich's box.
            text = self._unwrapped(text)
        may_be_frame = text.startswith(("File ", "Cell ", "Input ")) or (self._open and " in " in text)
        if may_be_frame:
            for pattern in FRAME_PATTERNS:
                if match := pattern.match(text):
                    self._frame_line = line
                    return self._take_frame(index, match)

        if not self._open:
            return False  # It is ordinary output.
        return self._take_other(index, text, is_indented=self._is_indented_as_source(line))

    def _take_chain_link(self) -> bool:
        """End the open traceback, and note that the next one continues a chain."""
        self._open = None
        self._chained = True
        return True

    def _take_heading(self, index: int, text: str) -> bool:
        """Open a traceback at Python's heading. If it is flattened, the same line has more of it."""
        traceback = self._begin(index)
        traceback.has_heading = True
        after_heading = text.partition(_HEADING_END)[2].lstrip(": ")
        return self._take_rest(index, after_heading, may_be_source=False)

    def _take_inner_heading(self, index: int) -> bool:
        """Open a traceback at the heading of another interpreter, such as TorchScript's."""
        # One error may have two such stacks, of the compiled code and of its source. They make one traceback.
        traceback = self._open if self._open and self._open.is_inner else self._begin(index)
        traceback.has_heading = True
        traceback.is_inner = True
        return True

    def _unwrapped(self, text: str) -> str:
        """Join the parts of a frame's long path, which rich breaks to fit its box.

        After "│ /opt/ml/co │", the line "│ de/train.py:3 in main │" gives "/opt/ml/code/train.py:3 in main".
        A line that completes no frame is returned as it is.
        """
        joined = self._wrapped + text.strip("│ ")
        self._wrapped = ""
        if RICH_FRAME.match(joined):
            return joined
        # A frame reads `PATH:LINE in FUNCTION`, so a part of one has no space except before "in".
        is_start_of_frame = joined.startswith("/") and " " not in joined.removesuffix(" in")
        if is_start_of_frame:
            self._wrapped = joined
            if joined.endswith(" in") or re.search(r"\.py:\d+$", joined):
                self._wrapped += " "  # The line was broken at a space, which stripping has removed.
        return text

    def _take_frame(self, index: int, match: re.Match[str]) -> bool:
        """Add a frame to the open traceback, or to a new one."""
        fields = match.groupdict()
        frame = Frame(fields["file"], int(fields.get("line") or 0), fields.get("function") or "")
        traceback = self._open or self._begin(index)
        if traceback.is_guess:  # The traceback goes on, so the guessed name was not its exception.
            traceback.at = -1
            traceback.type = ""
            traceback.text = ""
            traceback.is_guess = False
        if not traceback.frames and frame.function in _CLEANS_UP_AT_EXIT:
            traceback.ignored = True
        traceback.frames.append(frame)
        traceback.frame_lines.append(index)
        self._since_frame = 0
        after_frame = match.string[match.end() :].strip()
        # Only after Python's own form of a frame is the rest of the line taken for source code.
        return self._take_rest(index, after_frame, may_be_source=match.re is PLAIN_FRAME)

    def _is_indented_as_source(self, line: Line) -> bool:
        """Return whether a line stands where Python prints the last frame's source code."""
        frame = self._frame_line
        if frame is None or not frame.text.startswith('File "'):
            return False
        # `number` counts the lines of the log's file. If pasting has joined the two, columns mean nothing.
        if frame.number == line.number:
            return False
        return line.column == frame.column + _SOURCE_INDENT

    def _take_other(self, index: int, text: str, *, is_indented: bool) -> bool:
        """Read a line of an open traceback that is not a frame: decoration, source code, the exception or output."""
        assert self._open
        if _DECORATION.match(text) and "❱" not in text:  # Within rich's box, "❱" marks the line that failed.
            return True
        self._since_frame += 1
        if numbered := _NUMBERED_SOURCE.match(text):
            return self._take_numbered_source(index, numbered)
        if self._since_frame > _LINES_WITHOUT_A_FRAME:
            self._open = None  # The traceback was cut off.
            return False

        # Look for the exception. In a line of source code, one counts only if it was printed over that code.
        frames = self._open.frames
        is_just_below_frame = self._since_frame == 1
        is_surely_code = is_indented or (is_just_below_frame and _STATEMENT.match(text))
        if is_surely_code:
            name = name_printed_over_code(text)
        else:
            name = name_in_traceback(text, frames, lines_below_frame=self._since_frame)
        if name:
            return self._take_exception(index, text, name)

        if is_just_below_frame and frames and not _LOG_WORDS.search(text):
            self._set_source(text)
            return True
        return bool(_STATEMENT.match(text))  # Further source code, or else the program's own output.

    def _take_numbered_source(self, index: int, numbered: re.Match[str]) -> bool:
        """Read one of the lines of code that IPython and rich show around the one that failed."""
        self._since_frame = 1  # However many such lines there are, the exception may follow the last.
        if numbered["arrow"]:
            self._set_source(numbered["source"].rstrip("│ "), line=int(numbered["line"]))
        return self._take_rest(index, numbered["source"], may_be_source=False)

    def _take_exception(self, index: int, text: str, name: re.Match[str]) -> bool:
        """Close the open traceback at a line in which `name` has matched an exception's class."""
        assert self._open
        is_guess = not is_surely_an_exception(name, self._open.frames)
        is_second_guess = is_guess and self._open.is_guess
        if not is_second_guess:  # Of two guesses, the first stands.
            self._close(index, name["type"], text[name.start() :], is_guess=is_guess)
        return False

    def _take_rest(self, index: int, rest: str, *, may_be_source: bool) -> bool:
        """Read the rest of a line, in which a flattened traceback may go on up to its exception.

        In `File "a.py", line 3, in main f(x) KeyError: 'lr'`, the rest is `f(x) KeyError: 'lr'`. With
        `may_be_source`, all that comes before the exception is the last frame's source code.
        """
        # An exception with no message has no colon, as in `f(x) KeyboardInterrupt`. Such a name counts only where
        # source code may come before it. In `from errors import DataError`, it is part of that code.
        colon_is_optional = may_be_source and "import " not in rest
        names = (name for name in named_exceptions(rest) if colon_is_optional or name[0].endswith(":"))
        name = next(names, None)
        before_exception = rest[: name.start()] if name else rest
        if may_be_source and (source := before_exception.strip()):
            self._set_source(source)
            self._since_frame = 1
        if name is None:
            return True
        self._close(index, name["type"], rest[name.start() :])
        return False

    def _begin(self, index: int) -> Traceback:
        """Open a new traceback at this line, and return it."""
        earlier = self._closed if self._chained else None
        ignored = index <= self._ignored_until or bool(earlier and earlier.ignored)
        self._open = Traceback(index, earlier=earlier, ignored=ignored)
        self._found.append(self._open)
        self._chained = False
        self._since_frame = 0
        return self._open

    def _set_source(self, source: str, line: int = 0) -> None:
        """Give the last frame its source code, and the number `line` if it has none yet."""
        if self._open and self._open.frames:
            last = self._open.frames[-1]
            source = source[:_MAX_SOURCE_LENGTH].rstrip("^~ ")  # Without Python's marks, such as `~~^^`.
            self._open.frames[-1] = replace(last, source=source, line=last.line or line)

    def _close(self, index: int, type_name: str, text: str, *, is_guess: bool = False) -> None:
        """Note the open traceback's exception. After a guess it stays open, in case it goes on."""
        assert self._open
        self._open.at = index
        self._open.type = type_name
        # After a bad call, the logging module prints the call's stack and "Message: ...", and the program goes on.
        if type_name == "Message":
            self._open.ignored = True
        self._open.text = text
        self._open.is_guess = is_guess and not self._open.ignored
        self._closed = self._open
        if not self._open.is_guess:
            self._open = None
