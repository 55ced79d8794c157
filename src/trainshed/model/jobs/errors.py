"""How a step on a host ends its attempt."""

from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.ending import EndingKind


class AttemptFailed(TrainshedError):
    def __init__(self, message: str, hint: str = "", kind: EndingKind = EndingKind.SETUP_FAILED) -> None:
        super().__init__(message, hint)
        self.kind = kind
