"""Applies a list of click's decorators, for the flags that several commands share."""

from collections.abc import Callable, Sequence
from typing import Any


def with_flags(command: Callable[..., Any], flags: Sequence[Callable[..., Any]]) -> Callable[..., Any]:
    """Return the command with the flags, which its help then lists in this order."""
    for flag in reversed(flags):
        command = flag(command)
    return command
