"""A line of output as a terminal would have left it."""

import re

from trainshed.model.data.escapes import ESCAPE_SEQUENCE

_SEQUENCE = re.compile(ESCAPE_SEQUENCE)


def as_displayed(line: bytes) -> str:
    """Return the line without colours, and with only the last state of a progress bar."""
    text = line.decode(errors="replace")
    if "\x1b" in text:
        text = _SEQUENCE.sub("", text)
    if "\r" in text or "\b" in text:
        states = text.replace("\b", "\r").split("\r")
        return next((state for state in reversed(states) if state.strip()), "")
    return text
