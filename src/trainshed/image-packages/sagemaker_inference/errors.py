"""The exceptions of our stand-in for AWS's inference toolkit, `sagemaker_inference`."""

from __future__ import annotations


class UnsupportedFormatError(Exception):
    def __init__(self, content_type: str | None) -> None:
        super().__init__(
            f"The content type {content_type} is not supported. Decode or encode it in your own code."
        )


class BaseInferenceToolkitError(Exception):
    """A user's handler, such as `input_fn`, raises this to answer with an HTTP status of its choice."""

    def __init__(self, status_code: int, message: str, phrase: str) -> None:
        super().__init__(status_code, message, phrase)
        self.status_code = status_code
        self.message = message
        self.phrase = phrase


class GenericInferenceToolkitError(BaseInferenceToolkitError):
    """As its base class, with defaults for `message` and `phrase`."""

    def __init__(self, status_code: int, message: str | None = None, phrase: str | None = None) -> None:
        text = message or "Invalid Request"
        super().__init__(status_code, text, phrase or text)
