"""Stands in for the one function of the toolkit's launcher that scripts call, to wait for the job's other hosts."""

from typing import NoReturn

from _trainshed_stand_ins import missing


def _wait_hostname_resolution() -> None:
    """Return at once. On AWS the names take a while to resolve; here they are ready from the start."""


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(missing(f"{__name__}.{name}"))
