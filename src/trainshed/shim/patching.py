"""Replaces functions of other people's modules."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from . import state

_wrappers: set[Callable[..., Any]] = set()


def require(owner: object, name: str, *parameters: str) -> None:
    """Raise AttributeError unless `owner.name` exists and takes `parameters`.

    `wrap` raises that too for a name that is missing. Call this first where a patch must be made whole or not at all.
    """
    target = getattr(owner, name)
    for parameter in parameters:
        if parameter not in inspect.signature(target).parameters:
            raise AttributeError(f"{name} has no parameter {parameter!r}")


def wrap(owner: object, name: str, replacement: Callable[..., Any], *, while_connected: bool = True) -> None:
    """Make `owner.name(...)` call `replacement(original, ...)`. A function is wrapped only once.

    The replacement is used only while the program is connected, so after `trainshed.disconnect()` calls go straight
    to the original. With `while_connected=False` it is the other way round.
    """
    original = getattr(owner, name)
    if original in _wrappers:
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if state.connected != while_connected:
            return original(*args, **kwargs)
        return replacement(original, *args, **kwargs)

    _wrappers.add(wrapper)
    is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
    setattr(owner, name, staticmethod(wrapper) if is_static else wrapper)


def named_arguments(function: Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
    """Return the arguments of a call by their parameters' names, in the order of the signature."""
    return dict(inspect.signature(function).bind(*args, **kwargs).arguments)
