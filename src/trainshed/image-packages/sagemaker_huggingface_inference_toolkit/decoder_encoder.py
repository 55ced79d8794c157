"""Turns a request's body into the inputs of a `transformers` pipeline, and its result into the answer's body.

It stands in for the module of this name in AWS's Hugging Face images, and keeps that module's names and arguments.
"""

from __future__ import annotations

import base64
import csv
import datetime
import io
import json
from typing import Any

from sagemaker_inference.errors import UnsupportedFormatError
from sagemaker_training.encoders import array_to_npy, npy_to_numpy

from sagemaker_huggingface_inference_toolkit import content_types


def decode(content: Any, content_type: str = content_types.JSON) -> Any:
    if content_type == content_types.JSON:
        return decode_json(content)
    if content_type == content_types.CSV:
        return decode_csv(content)
    if content_type == content_types.NPY:
        return npy_to_numpy(content)
    if content_type in content_types.VISION_TYPES:
        return decode_image(content)
    if content_type in content_types.AUDIO_TYPES:
        return decode_audio(content)
    raise UnsupportedFormatError(content_type)


def encode(content: Any, accept_type: str = content_types.JSON) -> str | bytes:
    if accept_type == content_types.JSON:
        return encode_json(content)
    if accept_type == content_types.CSV:
        return encode_csv(content)
    if accept_type == content_types.NPY:
        return array_to_npy(content)
    if accept_type in content_types.VISION_TYPES:
        return encode_image(content, accept_type)
    raise UnsupportedFormatError(accept_type)


def decode_json(content: str | bytes) -> Any:
    return json.loads(content)


def decode_csv(string_like: str) -> dict[str, Any]:
    """Return the column `inputs`, or else the rows, as a pipeline's inputs."""
    header = string_like.partition("\n")[0].lower()
    if not any(name in header for name in ("inputs", "question", "context")):
        raise ValueError("The CSV needs a header that names the column inputs, or question and context.")
    rows = list(csv.DictReader(io.StringIO(string_like)))
    if not rows:
        raise ValueError("The CSV has no rows below its header.")
    return {"inputs": [row["inputs"] for row in rows] if "inputs" in rows[0] else rows}


def decode_image(bpayload: bytes) -> dict[str, Any]:
    import PIL.Image

    return {"inputs": PIL.Image.open(io.BytesIO(bpayload)).convert("RGB")}


def decode_audio(bpayload: bytes) -> dict[str, Any]:
    return {"inputs": bytes(bpayload)}


def encode_json(content: Any, accept_type: str | None = None) -> str:
    return json.dumps(content, default=_plain, separators=(",", ":"), allow_nan=False, ensure_ascii=False)


def encode_csv(content: Any, accept_type: str | None = None) -> str:
    """Return dictionaries as rows, under a header with the keys of the first."""
    rows = list(content)
    text = io.StringIO()
    writer = csv.DictWriter(text, fieldnames=rows[0].keys())
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def encode_image(image: Any, accept_type: str = content_types.PNG) -> bytes:
    if accept_type == content_types.X_IMAGE:
        accept_type = content_types.PNG
    content = io.BytesIO()
    image.save(content, format=accept_type.partition("/")[2])
    return content.getvalue()


def _plain(value: Any) -> Any:
    """Return an array, a time or an image as a value that JSON can hold."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, datetime.datetime):
        return str(value)
    if hasattr(value, "getpixel"):  # A PIL image.
        return base64.b64encode(encode_image(value)).decode()
    raise TypeError(f"A {type(value).__name__} cannot be written as JSON.")
