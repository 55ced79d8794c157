"""An empty stand-in for a part of AWS's model server. Scripts import it, but do not use it while they train."""

from typing import NoReturn

from _trainshed_stand_ins import missing


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(missing(f"{__name__}.{name}"))
