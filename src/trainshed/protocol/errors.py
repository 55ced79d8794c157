"""What is wrong with a request."""

from trainshed.model.errors import TrainshedError


class InvalidRequest(TrainshedError):
    """AWS would refuse it, or trainshed cannot run it."""


class MalformedRequest(InvalidRequest):
    """Its body is not JSON, or a member has the wrong type."""


class SageMakerError(TrainshedError):
    """A refusal that AWS gives a particular error code, on which clients branch."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
