"""Records which environment variables Python code reads while a fork server imports packages.

A package that reads a variable as it is imported keeps that value in every fork. So `preload.py` imports inside a
`ReadWatch`, and a later job with another value of a recorded variable gets a new server.

Only look-ups by name count, as in `os.environ["HOME"]` or `os.getenv("HOME")`. Many packages also copy the whole
environment. If that counted, every variable would be recorded, and no two jobs could share a server. Python makes a
copy by looking up each name, so the watch has to recognise the two ways in which it does that:

- `os.environ.items()` and `values()` look the names up from a function called `__iter__`.
- `dict(os.environ)` calls `keys()`, and then looks up each name. All of that happens within one bytecode instruction
  of the code that asked for the copy. So look-ups by the instruction that last called `keys()` are not counted.
"""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any


class ReadWatch:
    """A context manager, inside which each name that is looked up in `os.environ` is added to a set."""

    def __init__(self, names: set[str]) -> None:
        self._plain = type(os.environ)
        self._watched = _watching_subclass(self._plain, names)

    def __enter__(self) -> None:
        # The class is changed and not the object, so that code which already holds `os.environ` is watched too.
        os.environ.__class__ = self._watched

    def __exit__(self, *error: object) -> None:
        os.environ.__class__ = self._plain


def _watching_subclass(plain: Any, names: set[str]) -> Any:
    """Return a subclass of the class of `os.environ`, which adds the names that are looked up to `names`."""

    class Watched(plain):  # type: ignore[misc]
        copying_instruction: Any = None  # The one that last called `keys`.

        def keys(self) -> Any:
            caller = sys._getframe(1)
            Watched.copying_instruction = _instruction_of(caller)
            return super().keys()

        def __getitem__(self, name: str) -> Any:
            caller = sys._getframe(1)
            is_for_items = caller.f_code.co_name == "__iter__"
            is_for_dict = _instruction_of(caller) == Watched.copying_instruction
            if not is_for_items and not is_for_dict:
                names.add(name)
            return super().__getitem__(name)

    return Watched


def _instruction_of(frame: FrameType) -> tuple[object, int]:
    """Return the function that a frame runs, and the offset of the bytecode instruction that it has reached."""
    return frame.f_code, frame.f_lasti
