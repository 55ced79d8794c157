"""Finds Python tracebacks, whether plain, from a notebook or boxed by the library rich.

A speaker is the host, process or rank (one process of a distributed job) that printed a line. Each speaker
has a `_Reader` of its own, so their tracebacks may be interleaved.

Python prints an exception as a class's name, alone or before a colon, and that line ends the traceback.
So a call is never an exception, and neither is a line that is indented as source code. A name that may
be any word, such as "Accuracy", is only a guess, which is dropped if the traceback goes on.

A frame is one step of a traceback, such as `File "train.py", line 3, in main`. A stack dump is frames with
no exception, as faulthandler prints after a crash. A traceback is flattened if pasting has joined its
lines.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from trainshed.diagnosis.text.lines import CHAIN_LINKS, TRACEBACK_HEADING, Line
from trainshed.model.diagnosis import Frame

# Python's own frame: `File "train.py", line 3, in main`. That of a SyntaxError names no function.
_PLAIN_FRAME = re.compile(
    r'File "(?P<file>[^"]+)", line (?P<line>\d{1,9}),?(?: in\b ?(?P<function>[\w<>.]*))?'
)
# IPython 8 and later, in a file: `File /opt/train.py:3, in main`
_IPYTHON_FRAME = re.compile(r"File (?P<file>\S+):(?P<line>\d{1,9})(?:, in (?P<function>[\w<>.]+))?")
# The same in a notebook's cell: `Cell In[2], line 3` or `Input In [2], in <cell line: 3>`
_CELL_FRAME = re.compile(r"(?:Cell|Input) (?P<file>In ?\[\d+\]),(?: line (?P<line>\d{1,9}))?")
# rich, with or without its box: `│ /opt/train.py:3 in main`
_RICH_FRAME = re.compile(r"(?:│ *)?(?P<file>\S+\.py):(?P<line>\d{1,9}) in (?P<function>[\w<>.]+)")
# IPython 7 and earlier: `/opt/train.py in main` or `<ipython-input-2-9f3a> in <module>`
_OLD_IPYTHON_FRAME = re.compile(r"(?P<file>\S+\.pyx?c?|<ipython-input-[\w-]+>) in (?P<function>[\w<>.]+)")
_FRAMES = (_PLAIN_FRAME, _IPYTHON_FRAME, _CELL_FRAME, _RICH_FRAME, _OLD_IPYTHON_FRAME)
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
_SUFFIXES = "Error|Exception|Interrupt|Fault|Failure|Exceeded"
_RAYS_INNER_NAME = r"(?:(?<=RayTaskError)\(\w+\))?"  # As in "RayTaskError(ValueError)".
# Three patterns for an exception's name. The first is safe anywhere, the second just below a frame, and the
# third only below a `raise` of that name.
_NAMED = re.compile(
    r"(?<![\w.\-/'=])"  # Not inside a longer name or a path, and not a quoted or assigned value.
    r"(?<!except )(?<!raise )(?<! as )"  # Not in source code, such as "except KeyError:".
    r"(?P<type>(?:\w+\.){0,9}"  # Any modules. The bounds here and below keep a long line quick to search.
    rf"(?:_?[A-Z]\w{{0,60}}(?:{_SUFFIXES})"  # `torch.cuda.OutOfMemoryError:`
    r"|Exception|StopIteration"
    r"|errorfactory\.\w+"  # boto3 makes classes with any name: `botocore.errorfactory.NoSuchKey:`
    r"|(?:socket|cv2|struct|zlib|re)\.(?:\w*error|timeout))"  # Names in lower case: `socket.gaierror:`
    rf"){_RAYS_INNER_NAME}"
    r"(?: ?:(?!:)|$)"  # A colon or the line's end, but not C++'s "::".
)
_ANY_NAME = re.compile(
    r"(?P<type>(?:[\w<>]+\.){0,9}"  # Any modules, and "<locals>" for a class that a function defines.
    r"_?[A-Z][A-Za-z0-9_]*[a-z][A-Za-z0-9]*"  # `BadConfig: no lr`. The small letter rules out "INFO".
    r"|(?:\w+\.){1,9}\w*error)"  # A name in lower case needs its module: `pygame.error: no device`
    rf"{_RAYS_INNER_NAME}(?::(?= |$)|$)"
)
_ANY_WORD = re.compile(r"(?:__main__\.)?(?P<type>\w+)(?::|$)")  # Python 3.10 prints the module too.
_ENDS_LIKE_AN_EXCEPTION = re.compile(rf"(?:{_SUFFIXES}|error|Exit|Iteration|Timeout)$")
_STATEMENT = re.compile(r"(?:raise|except|assert|return|if) ")
# Words that fit `_ANY_NAME` but are ordinary output, such as the first of "Epoch: 3".
_NOT_EXCEPTIONS = re.compile(
    r"(?:\w*Warning|Epoch|Step|Note|Loss|Training|Downloading|Reason|Killed|Aborted|None|True|False)$"
)
# Python never prints this heading. An interpreter that it has called does, such as TorchScript's.
_INNER_HEADING = re.compile(r"Traceback of [\w, ]{1,60} \(most recent call last\)")
# A line that announces a traceback which Python reports and then goes on from.
_ANNOUNCES_IGNORED = re.compile(
    r"Exception ignored|Error in atexit|--- Logging error ---|Error in sys\.excepthook|disabling SMDebug"
)
# If a traceback's first frame is one of these functions, Python has printed the error and gone on.
_CLEANS_UP_AT_EXIT = ("_run_finalizers", "_exitfunc", "__del__")
# The file of a frame that is not the user's own code.
_LIBRARY = re.compile(
    r"(?:site|dist)-packages[/\\]"
    r"|[/\\]lib(?:64)?[/\\]python[\d.]*[/\\]"  # The standard library: `/usr/lib/python3.10/os.py`
    r"|[/\\]Python\d*[/\\][Ll]ib[/\\]"  # The same on Windows: `C:\Python310\Lib\os.py`
    r"|^<(?!ipython|stdin|dynamic-code)"  # No file, as in `<frozen runpy>`. These three hold the user's code.
    r"|\.(?:pyx|pxi)$"  # Cython.
    r"|[/\\]bin[/\\][\w-]+$"  # An installed command: `/opt/conda/bin/torchrun`
    r"|/trainshed/(?:guest|image-packages)/"
    r"|/sm_drivers/|/sagemaker_remote_function_bootstrap/"  # The SDK's code that starts the script.
    r"|^code/__torch__/torch/"  # PyTorch's own layers in a saved TorchScript model.
)
# What follows a frame is its source code, unless it reads as a message.
_LOG_WORDS = re.compile(
    r"^[A-Z][a-z]+(?: [a-z]|$)"  # A sentence, or a capitalised word alone: `Loading the data` or `Killed`
    r"|^[^(\"']*(?:ERROR|INFO|Training job)"  # After a bracket or a quote, these words may be a call's text.
    r"|^Command \""  # SageMaker's report of the command that failed.
    r"|^\S+: line \d"  # A shell: `run.sh: line 3`
)
_SOURCE_INDENT = 2  # How much further than its frame Python indents a line of source code.
_LINES_AFTER_A_GUESS = 3  # A traceback that goes on within this many lines did not end at a guessed name.
_LINES_AFTER_AN_ANNOUNCEMENT = 3  # A traceback this soon after `_ANNOUNCES_IGNORED` is the announced one.
_LINES_FOR_ANY_NAME = 3  # `_ANY_NAME` counts only within this many lines below a frame.
_LINES_WITHOUT_A_FRAME = 12  # After this many, a traceback is taken to be cut off.


@dataclass
class Traceback:
    """One traceback or stack dump. Positions are indexes of lines."""

    start: int
    at: int = -1  # The exception's line, if it has one.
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
    """Return the tracebacks, and the indexes of the lines that are only their frames and source code."""
    found: list[Traceback] = []
    code: set[int] = set()
    readers: dict[str, _Reader] = {}
    for index, line in enumerate(lines):
        if line.speaker not in readers:
            readers[line.speaker] = _Reader(found)
        if readers[line.speaker].take(index, line):
            code.add(index)
    return found, code


def named_exceptions(text: str) -> list[re.Match[str]]:
    """Return the matches of what can only be an exception's name, before a colon or the line's end."""
    # A quick test for a part of each name that the slow pattern can match.
    if not any(word in text for word in ("rror", "Exce", "Interrupt", "Fa", "timeout", "StopI")):
        return []
    return list(_NAMED.finditer(text))


def users_frame(frames: Sequence[Frame]) -> Frame | None:
    """Return the last frame that is not a library's."""
    return next((frame for frame in reversed(frames) if not _LIBRARY.search(frame.file)), None)


def place_of(frame: Frame) -> str:
    """Return "file:function", which a rule's `last_frame` is matched against."""
    return f"{frame.file}:{frame.function}"


def last_places(frames: Sequence[Frame]) -> list[str]:
    """Return "file:function" for each frame that a rule's `last_frame` may match.

    They are the last frame, the last one outside the standard library, and any of SageMaker Debugger
    (smdebug) near the end.
    """
    outside_stdlib = [
        frame for frame in frames if "-packages" in frame.file or not _LIBRARY.search(frame.file)
    ]
    # The debugger's hook calls back into the framework, so its own frame is seldom the very last.
    hooks = [frame for frame in frames[-4:] if "smdebug" in frame.file and not users_frame(frames[-1:])]
    return [place_of(frame) for frame in (*frames[-1:], *outside_stdlib[-1:], *hooks)]


class _Reader:
    """Collects the tracebacks in one speaker's lines, which `take` is given one by one.

    1. A heading, or a frame outside any traceback, opens a traceback (`_begin`).
    2. Each frame is added to the open traceback (`_take_frame`). Any other line may be decoration, the last frame's
       source code or the exception (`_take_other`).
    3. The exception closes it (`_close`). After a guess it stays open for a few lines, and a further frame takes the
       guess back.
    4. A chain link, such as "During handling of the above exception", makes the closed traceback the `earlier` of
       the next one.

    The `_take` methods return what `take` does: True for a line that is only a traceback's frame, code or decoration.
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
        self._wrapped = ""  # The start of a path that rich has broken.
        self._frame_line: Line | None = None  # The line of the last frame.

    def take(self, index: int, line: Line) -> bool:
        """Read a line, and return whether it is a frame or source code."""
        text = line.text
        # A guessed exception stands if no frame follows it soon.
        if self._open and self._open.is_guess and index > self._open.at + _LINES_AFTER_A_GUESS:
            self._open = None
        if _ANNOUNCES_IGNORED.search(text):
            self._ignored_until = index + _LINES_AFTER_AN_ANNOUNCEMENT
        if text.startswith(CHAIN_LINKS):
            self._open = None
            self._chained = True
            return True
        if TRACEBACK_HEADING in text:
            traceback = self._begin(index)
            traceback.has_heading = True
            return self._take_rest(index, text.partition("call last)")[2].lstrip(": "), is_source=False)
        if _INNER_HEADING.match(text):
            # One error may have two such stacks: of the compiled code, and of its source.
            traceback = self._open if self._open and self._open.is_inner else self._begin(index)
            traceback.has_heading = traceback.is_inner = True
            return True
        if text.startswith("│"):
            text = self._unwrapped(text)
        if text.startswith(("File ", "Cell ", "Input ")) or (self._open and " in " in text):
            for pattern in _FRAMES:
                if match := pattern.match(text):
                    self._frame_line = line
                    return self._take_frame(index, match)
        if not self._open:
            return False
        return self._take_other(index, text, is_indented=self._is_indented_as_source(line))

    def _is_indented_as_source(self, line: Line) -> bool:
        """Return whether a line stands where Python prints the last frame's source code."""
        frame = self._frame_line
        if frame is None or frame.number == line.number or not frame.text.startswith('File "'):
            return False
        return line.column == frame.column + _SOURCE_INDENT

    def _unwrapped(self, text: str) -> str:
        """Join the parts of a frame's long path, which rich breaks to fit its box.

        After "│ /opt/ml/co │", the line "│ de/train.py:3 in main │" gives "/opt/ml/code/train.py:3 in main".
        A line that completes no frame is returned as it is.
        """
        inside = self._wrapped + text.strip("│ ")
        whole = _RICH_FRAME.match(inside)
        is_start_of_path = inside.startswith("/") and not whole and " " not in inside.removesuffix(" in")
        self._wrapped = inside if is_start_of_path else ""
        if self._wrapped.endswith(" in") or re.search(r"\.py:\d+$", self._wrapped):
            self._wrapped += " "  # The line was broken at a space, which stripping has removed.
        return inside if whole else text

    def _begin(self, index: int) -> Traceback:
        earlier = self._closed if self._chained else None
        ignored = index <= self._ignored_until or bool(earlier and earlier.ignored)
        self._open = Traceback(index, earlier=earlier, ignored=ignored)
        self._found.append(self._open)
        self._chained = False
        self._since_frame = 0
        return self._open

    def _take_frame(self, index: int, match: re.Match[str]) -> bool:
        fields = match.groupdict()
        frame = Frame(fields["file"], int(fields.get("line") or 0), fields.get("function") or "")
        traceback = self._open or self._begin(index)
        if traceback.is_guess:  # The traceback goes on, so the guessed name was not its exception.
            traceback.at = -1
            traceback.type = traceback.text = ""
            traceback.is_guess = False
        if not traceback.frames and frame.function in _CLEANS_UP_AT_EXIT:
            traceback.ignored = True
        traceback.frames.append(frame)
        traceback.frame_lines.append(index)
        self._since_frame = 0
        return self._take_rest(index, match.string[match.end() :].strip(), is_source=match.re is _PLAIN_FRAME)

    def _take_rest(self, index: int, rest: str, *, is_source: bool) -> bool:
        """Read what follows a frame on its line, when the traceback was flattened.

        `is_source` says that it may start with the frame's source code. Return False if it holds
        the exception.
        """
        # A name with no colon counts only after source code, and not as in `from errors import DataError`.
        colon_is_optional = is_source and "import " not in rest
        named = next(
            (match for match in named_exceptions(rest) if colon_is_optional or match[0].endswith(":")), None
        )
        if is_source and (source := rest[: named.start() if named else None].strip()):
            self._set_source(source)
            self._since_frame = 1
        if named:
            self._close(index, named["type"], rest[named.start() :])
        return not named

    def _take_other(self, index: int, text: str, *, is_indented: bool) -> bool:
        """Read a line of an open traceback that is not a frame: source code, or the exception."""
        assert self._open
        if _DECORATION.match(text) and "❱" not in text:  # Within rich's box, "❱" marks the line that failed.
            return True
        self._since_frame += 1
        if numbered := _NUMBERED_SOURCE.match(text):
            self._since_frame = 1  # However many lines of code are shown, they count as one.
            if numbered["arrow"]:
                self._set_source(numbered["source"].rstrip("│ "), line=int(numbered["line"]))
            return self._take_rest(index, numbered["source"], is_source=False)
        if self._since_frame > _LINES_WITHOUT_A_FRAME:
            self._open = None
            return False
        frames = self._open.frames
        is_code = is_indented or (self._since_frame == 1 and bool(_STATEMENT.match(text)))
        name = _name_printed_over_code(text) if is_code else self._exception_name(text, frames)
        if name:
            is_guess = not _is_surely_an_exception(name, frames)
            if not (is_guess and self._open.is_guess):  # Of two guesses the first stands.
                self._close(index, name["type"], text[name.start() :], is_guess=is_guess)
            return False
        if self._since_frame == 1 and frames and not _LOG_WORDS.search(text):
            self._set_source(text)
            return True
        return bool(_STATEMENT.match(text))

    def _exception_name(self, text: str, frames: Sequence[Frame]) -> re.Match[str] | None:
        """Find the exception's name in a line. Just below a frame, more kinds of name count."""
        if frames:
            name = _ANY_NAME.match(text)
            if name and self._since_frame <= _LINES_FOR_ANY_NAME and not _NOT_EXCEPTIONS.match(name["type"]):
                return name
            # A class with an unusual name is known by the `raise` above it.
            word = _ANY_WORD.match(text)
            if word and frames[-1].source.startswith(f"raise {word['type']}"):
                return word
        return next(iter(named_exceptions(text)), None)

    def _set_source(self, source: str, line: int = 0) -> None:
        """Give the last frame its source code, and the number `line` if it has none yet."""
        if self._open and self._open.frames:
            last = self._open.frames[-1]
            self._open.frames[-1] = replace(last, source=source[:200].rstrip("^~ "), line=last.line or line)

    def _close(self, index: int, type_name: str, text: str, *, is_guess: bool = False) -> None:
        """Note the open traceback's exception. After a guess it stays open, in case it goes on."""
        assert self._open
        self._open.at = index
        self._open.type = type_name
        if type_name == "Message":  # The logging module ends its report of a bad call with this.
            self._open.ignored = True
        self._open.text = text
        self._open.is_guess = is_guess and not self._open.ignored
        self._closed = self._open
        if not self._open.is_guess:
            self._open = None


def _name_printed_over_code(text: str) -> re.Match[str] | None:
    """Find an exception that another rank printed into a line of source code: outside quotes, with a message."""
    for name in named_exceptions(text):
        before = text[: name.start()]
        is_quoted = before.count('"') % 2 or before.count("'") % 2 or "#" in before
        if not is_quoted and not before.startswith("except") and text[name.end() :].strip():
            return name
    return None


def _is_surely_an_exception(name: re.Match[str], frames: Sequence[Frame]) -> bool:
    """Return whether a name's ending, its module or a `raise` above it shows that it is an exception's."""
    if name.re is not _ANY_NAME or _ENDS_LIKE_AN_EXCEPTION.search(name["type"]):
        return True
    module, _, class_name = name["type"].rpartition(".")
    if module and name[0].endswith(":"):
        return True
    return class_name in frames[-1].source.partition("raise ")[2]
