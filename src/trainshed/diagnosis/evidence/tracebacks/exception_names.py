"""Finds the name of an exception's class in a line of a log, for `finder.py` and `evidence/messages.py`.

Python prints an exception as its class's name, alone or before a colon: `KeyError: 'lr'`. A class may have any name,
and ordinary output such as `Accuracy: 0.9` has that form too. So the less a name looks like an exception's, the more
its place in a traceback must show that it is one.

A name is returned as a match, whose group "type" is the class.
"""

import re
from collections.abc import Sequence

from trainshed.model.diagnosis import Frame

_SUFFIXES = "Error|Exception|Interrupt|Fault|Failure|Exceeded"
_RAYS_INNER_NAME = r"(?:(?<=RayTaskError)\(\w+\))?"  # As in "RayTaskError(ValueError)".
# A name that can only be an exception's. It counts anywhere.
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
# A name that may be any class's. It counts only just below a frame.
_ANY_NAME = re.compile(
    r"(?P<type>(?:[\w<>]+\.){0,9}"  # Any modules, and "<locals>" for a class that a function defines.
    r"_?[A-Z][A-Za-z0-9_]*[a-z][A-Za-z0-9]*"  # `BadConfig: no lr`. The small letter rules out "INFO".
    r"|(?:\w+\.){1,9}\w*error)"  # A name in lower case needs its module: `pygame.error: no device`
    rf"{_RAYS_INNER_NAME}(?::(?= |$)|$)"
)
# Any word at all. It counts only below a `raise` of that word.
_ANY_WORD = re.compile(r"(?:__main__\.)?(?P<type>\w+)(?::|$)")  # Python 3.10 prints the module too.
_ENDS_LIKE_AN_EXCEPTION = re.compile(rf"(?:{_SUFFIXES}|error|Exit|Iteration|Timeout)$")
# Words that fit `_ANY_NAME` but are ordinary output, such as the first of "Epoch: 3".
_NOT_EXCEPTIONS = re.compile(
    r"(?:\w*Warning|Epoch|Step|Note|Loss|Training|Downloading|Reason|Killed|Aborted|None|True|False)$"
)
_LINES_FOR_ANY_NAME = 3  # `_ANY_NAME` counts only within this many lines below a frame.


def named_exceptions(text: str) -> list[re.Match[str]]:
    """Return the matches of what can only be an exception's name, before a colon or the line's end."""
    # A quick test for a part of each name that the slow pattern can match.
    if not any(word in text for word in ("rror", "Exce", "Interrupt", "Fa", "timeout", "StopI")):
        return []
    return list(_NAMED.finditer(text))


def name_in_traceback(text: str, frames: Sequence[Frame], *, lines_below_frame: int) -> re.Match[str] | None:
    """Find the exception's name in a line that follows these frames."""
    if frames:
        name = _ANY_NAME.match(text)
        if name and lines_below_frame <= _LINES_FOR_ANY_NAME and not _NOT_EXCEPTIONS.match(name["type"]):
            return name
        word = _ANY_WORD.match(text)
        if word and frames[-1].source.startswith(f"raise {word['type']}"):
            return word
    return next(iter(named_exceptions(text)), None)


def name_printed_over_code(text: str) -> re.Match[str] | None:
    """Find an exception that another process printed into a line of source code, as in `loss = f(x)KeyError: 'lr'`.

    A name in a string, a comment or an `except` is part of the code, and so is one with no message after it.
    """
    for name in named_exceptions(text):
        before = text[: name.start()]
        is_in_string = before.count('"') % 2 or before.count("'") % 2
        if is_in_string or "#" in before or before.startswith("except"):
            continue
        if text[name.end() :].strip():
            return name
    return None


def is_surely_an_exception(name: re.Match[str], frames: Sequence[Frame]) -> bool:
    """Return whether a name's ending, its module or a `raise` above it shows that it is an exception's."""
    if name.re is not _ANY_NAME:  # What the other patterns find is never in doubt.
        return True
    if _ENDS_LIKE_AN_EXCEPTION.search(name["type"]):
        return True
    module, _, class_name = name["type"].rpartition(".")
    if module and name[0].endswith(":"):  # As in `settings.BadConfig: no lr`.
        return True
    raised = frames[-1].source.partition("raise ")[2]
    return class_name in raised
