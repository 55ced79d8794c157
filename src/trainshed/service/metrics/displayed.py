"""A line of output as a terminal would have left it."""

import re

_SEQUENCE = re.compile(r"\x1b\[[0-?]{0,64}[ -/]{0,4}[@-~]|\x1b\][^\x07\x1b]{0,4096}(?:\x07|\x1b\\)")


def as_displayed(line: bytes) -> str:
    """Without colours, and with only the last state of a progress bar."""
    text = line.decode(errors="replace")
    if "\x1b" in text:
        text = _SEQUENCE.sub("", text)
    if "\r" in text or "\b" in text:
        states = text.replace("\b", "\r").split("\r")
        return next((state for state in reversed(states) if state.strip()), "")
    return text
