"""Finds the name of an exception's class in a line of a log, for `finder.py` and `evidence/messages.py`.

Python prints an exception as its class's name, alone or before a colon: `KeyError: 'lr'`. A class may have any name,
and ordinary output such as `Accuracy: 0.9` has that form too. So the less a name looks like an exception's, the more
its place in a traceback must show that it is one. There are three patterns:

    _SURE_NAME     `KeyError`, which can only be an exception     counts anywhere
    _CLASS_NAME    `BadConfig`, which may be any class            counts just below a frame
    _ANY_WORD      `oops`                                         counts below a frame whose code is `raise oops`

A frame is one step of a traceback, such as `File "train.py", line 3`, with its line of code. A name is returned as a
match, whose group "type" is the class.
"""

import re
from collections.abc import Sequence

from trainshed.model.diagnosis import Frame

_SUFFIXES = "Error|Exception|Interrupt|Fault|Failure|Exceeded"
# Ray wraps a task's exception in its own, and prints both names: `RayTaskError(ValueError)`.
_RAYS_INNER_NAME = r"(?:(?<=RayTaskError)\(\w+\))?"
# The bounds on repeats, such as {0,60}, keep a long line quick to search.
_SURE_CLASSES = (
    rf"_?[A-Z]\w{{0,60}}(?:{_SUFFIXES})"  # `OutOfMemoryError`
    r"|Exception|StopIteration"
    r"|errorfactory\.\w+"  # boto3 makes classes with any name: `botocore.errorfactory.NoSuchKey`
    r"|(?:socket|cv2|struct|zlib|re)\.(?:\w*error|timeout)"  # Names in lower case: `socket.gaierror`
)
_SURE_NAME = re.compile(
    r"(?<![\w.\-/'=])"  # Not inside a longer name or a path, and not a quoted or assigned value.
    r"(?<!except )(?<!raise )(?<! as )"  # Not in source code, such as "except KeyError:".
    rf"(?P<type>(?:\w+\.){{0,9}}(?:{_SURE_CLASSES}))"  # Any modules, such as `torch.cuda.`, and the class.
    rf"{_RAYS_INNER_NAME}"
    r"(?: ?:(?!:)|$)"  # A colon or the line's end, but not C++'s "::".
)
# Each match of `_SURE_NAME` holds one of these. Looking for them first spares most lines the slow pattern.
_PARTS_OF_SURE_NAMES = ("rror", "Exce", "Interrupt", "Fa", "timeout", "StopI")
_CLASS_NAME = re.compile(
    r"(?P<type>"
    r"(?:[\w<>]+\.){0,9}"  # Any modules, and "<locals>" for a class that a function defines.
    r"_?[A-Z][A-Za-z0-9_]*[a-z][A-Za-z0-9]*"  # `BadConfig: no lr`. The small letter rules out "INFO".
    r"|(?:\w+\.){1,9}\w*error"  # Or a name in lower case, which needs its module: `pygame.error: no device`
    r")"
    rf"{_RAYS_INNER_NAME}"
    r"(?::(?= |$)|$)"  # The line's end, or a colon before a space or the line's end.
)
_ANY_WORD = re.compile(r"(?:__main__\.)?(?P<type>\w+)(?::|$)")  # Python 3.10 prints the module too.
_ENDS_LIKE_AN_EXCEPTION = re.compile(rf"(?:{_SUFFIXES}|error|Exit|Iteration|Timeout)$")
# Words that fit `_CLASS_NAME` but are ordinary output, such as the first of "Epoch: 3".
_NOT_EXCEPTIONS = re.compile(
    r"(?:\w*Warning|Epoch|Step|Note|Loss|Training|Downloading|Reason|Killed|Aborted|None|True|False)$"
)
_LINES_FOR_CLASS_NAME = 3  # `_CLASS_NAME` counts only within this many lines below a frame.


def named_exceptions(text: str) -> list[re.Match[str]]:
    """Return the matches of what can only be an exception's name, before a colon or the line's end."""
    if not any(part in text for part in _PARTS_OF_SURE_NAMES):
        return []
    return list(_SURE_NAME.finditer(text))


def name_in_traceback(text: str, frames: Sequence[Frame], *, lines_below_frame: int) -> re.Match[str] | None:
    """Return the exception's name in a line that follows these frames, or None.

    A class's name or a raised word at the line's start is preferred to a sure name anywhere in it.
    """
    if frames:
        name = _CLASS_NAME.match(text)
        if name and lines_below_frame <= _LINES_FOR_CLASS_NAME and not _NOT_EXCEPTIONS.match(name["type"]):
            return name
        word = _ANY_WORD.match(text)
        if word and frames[-1].source.startswith(f"raise {word['type']}"):
            return word
    sure_names = named_exceptions(text)
    return sure_names[0] if sure_names else None


def name_printed_over_code(text: str) -> re.Match[str] | None:
    """Find an exception that another process printed into a line of source code, as in `loss = f(x)KeyError: 'lr'`.

    A name in a string, a comment or an `except` is part of the code, and so is one with no message after it.
    """
    for name in named_exceptions(text):
        before = text[: name.start()]
        # An odd number of quotes leaves a string open.
        is_in_string = before.count('"') % 2 or before.count("'") % 2
        if is_in_string or "#" in before or before.startswith("except"):
            continue
        if text[name.end() :].strip():
            return name
    return None


def is_surely_an_exception(name: re.Match[str], frames: Sequence[Frame]) -> bool:
    """Return whether a name's ending, its module or a `raise` above it shows that it is an exception's."""
    if name.re is not _CLASS_NAME:  # `re` is the pattern that matched. The other two leave no doubt.
        return True
    if _ENDS_LIKE_AN_EXCEPTION.search(name["type"]):
        return True
    module, _, class_name = name["type"].rpartition(".")
    has_colon = name.group().endswith(":")
    if module and has_colon:  # As in `settings.BadConfig: no lr`.
        return True
    raised = frames[-1].source.partition("raise ")[2]
    return class_name in raised
