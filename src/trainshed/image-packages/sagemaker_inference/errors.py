"""The toolkit's exceptions."""

from __future__ import annotations


class UnsupportedFormatError(Exception):
    def __init__(self, content_type: str | None) -> None:
        super().__init__(
            f"The content type {content_type} is not supported. Decode or encode it in your own code."
        )


class BaseInferenceToolkitError(Exception):
    """A hook raises this to answer with a status of its choice."""

    def __init__(self, status_code: int, message: str, phrase: str) -> None:
        super().__init__(status_code, message, phrase)
        self.status_code = status_code
        self.message = message
        self.phrase = phrase


class GenericInferenceToolkitError(BaseInferenceToolkitError):
    """The same, with defaults for the texts."""

    def __init__(self, status_code: int, message: str | None = None, phrase: str | None = None) -> None:
        text = message or "Invalid Request"
        super().__init__(status_code, text, phrase or text)
