"""The errors of SageMaker's runtime API."""

from trainshed.model.errors import TrainshedError

MAX_MODEL_MESSAGE_LENGTH = 2048
NO_ANSWER = 0  # The status that AWS reports for a container that gave none.


class InvocationError(TrainshedError):
    """A failed invocation. Each subclass has AWS's code and the HTTP status that goes with it."""

    code: str
    status: int


class InvalidInvocation(InvocationError):
    """The request names something that does not exist, or does not suit the endpoint."""

    code = "ValidationError"
    status = 400


class Throttled(InvocationError):
    """There are too many requests. The SDKs try again after a pause."""

    code = "ThrottlingException"
    status = 429


class ModelNotReady(InvocationError):
    """A serverless variant, or one model of a multi-model endpoint, is still loading."""

    code = "ModelNotReadyException"
    status = 429


class NoReplica(InvocationError):
    """The variant has no replica that takes requests."""

    code = "ServiceUnavailable"
    status = 503


class ModelError(InvocationError):
    """A container gave an error, or no answer. `timed_out` says that the time for its answer ran out."""

    code = "ModelError"
    status = 424

    def __init__(
        self, model_status: int, container: str, model_message: str, *, timed_out: bool = False
    ) -> None:
        self.timed_out = timed_out
        self.model_status = model_status
        self.model_message = model_message[:MAX_MODEL_MESSAGE_LENGTH]
        self.log_stream_arn = ""  # proxy.py fills this in, as it knows which replica took the request.
        side = "client" if 400 <= model_status < 500 else "server"
        super().__init__(
            f'Received {side} error ({model_status}) from {container} with message "{self.model_message}".'
        )
