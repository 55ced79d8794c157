"""The errors that refuse a request. `wire/` turns each into the error response of the API that was called."""

from trainshed.model.errors import TrainshedError


class InvalidRequest(TrainshedError):
    """AWS would refuse the request, or trainshed cannot run it."""


class MalformedRequest(InvalidRequest):
    """The request's body is not JSON, or a member has the wrong type."""


class SageMakerError(TrainshedError):
    """A refusal that AWS gives a particular error code, on which clients branch."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
