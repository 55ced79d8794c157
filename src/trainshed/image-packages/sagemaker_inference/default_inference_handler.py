"""The defaults that need no framework. Handlers subclass this, or call it."""

from __future__ import annotations

from typing import Any

from sagemaker_inference import decoder, encoder
from sagemaker_inference.errors import UnsupportedFormatError
from sagemaker_inference.utils import parse_accept


class DefaultInferenceHandler:
    def default_input_fn(self, input_data: Any, content_type: str, context: object = None) -> Any:
        return decoder.decode(input_data, content_type)

    def default_output_fn(self, prediction: Any, accept: str, context: object = None) -> Any:
        """Return the prediction in the first of the accepted types that can be written, and that type."""
        writable = [each for each in parse_accept(accept) if each in encoder.SUPPORTED_CONTENT_TYPES]
        if not writable:
            raise UnsupportedFormatError(accept)
        return encoder.encode(prediction, writable[0]), writable[0]
