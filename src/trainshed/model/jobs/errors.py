"""How a step on a host ends its attempt."""

from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.ending import EndingKind


class AttemptFailed(TrainshedError):
    """Ends the host with an Ending of this `kind`, whose message is the error."""

    def __init__(self, message: str, hint: str = "", kind: EndingKind = EndingKind.SETUP_FAILED) -> None:
        super().__init__(message, hint)
        self.kind = kind
