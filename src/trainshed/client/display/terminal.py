"""Text from jobs and users, made safe to print: colours and progress bars stay, other controls go."""

import os
import re

from trainshed.model.data.escapes import CONTROL_CHARACTER, ESCAPE_SEQUENCE
from trainshed.model.data.escapes import plain as plain  # Other modules import it from here.

# Such as ESC[1;31m for bold red.
_COLOUR = r"\x1b\[[0-9;:]{0,64}m"
# Progress bars redraw their own line with a carriage return or backspaces, and "erase in line".
_REDRAW = r"\x1b\[[012]?K|[\r\b]"
_ANY_CONTROL = re.compile(CONTROL_CHARACTER)
# The group holds what is kept. It comes first, since the other two alternatives would match that too.
_FOR_LOGS = re.compile(f"({_COLOUR}|{_REDRAW})|{ESCAPE_SEQUENCE}|{CONTROL_CHARACTER}")
RESET = "\x1b[0m"


def safe_log(text: str) -> str:
    """Return a log's text with only those controls that set a colour or redraw the current line."""
    return _FOR_LOGS.sub(r"\1", text) if _ANY_CONTROL.search(text) else text


def one_line(text: str) -> str:
    """Return the text without escapes, and with single spaces for all white space."""
    return " ".join(plain(text).split())


def streams_are_joined() -> bool:
    """Return whether stdout and stderr go to one place, so that what is printed on one is seen with the other."""
    try:
        return os.path.sameopenfile(1, 2)
    except OSError:
        return False
