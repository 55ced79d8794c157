"""AWS's event stream encoding, in which `runtime_api.py` answers InvokeEndpointWithResponseStream."""

import json
import struct
import zlib
from collections.abc import Mapping

CONTENT_TYPE = "application/vnd.amazon.eventstream"

_TEXT_VALUE = 7  # The encoding's number for a header whose value is a string.
_FRAMING_BYTES = 16  # Two lengths and two checksums.


def payload_part(data: bytes) -> bytes:
    """Return the event that carries a piece of the model's answer."""
    headers = {
        ":message-type": "event",
        ":event-type": "PayloadPart",
        ":content-type": "application/octet-stream",
    }
    return _message(headers, data)


def stream_error(code: str, message: str) -> bytes:
    """Return the event that ends a stream with a ModelStreamError."""
    headers = {
        ":message-type": "exception",
        ":exception-type": "ModelStreamError",
        ":content-type": "application/json",
    }
    return _message(headers, json.dumps({"ErrorCode": code, "Message": message}).encode())


def _message(headers: Mapping[str, str], payload: bytes) -> bytes:
    """Return one message: its total length, its headers' length, a CRC, the headers, the payload and a CRC."""
    encoded_headers = b""
    for name, value in headers.items():
        # A header is its name's length (1 byte), the name, its value's type (1 byte) and length (2), and the value.
        encoded_headers += struct.pack(">B", len(name)) + name.encode()
        encoded_headers += struct.pack(">BH", _TEXT_VALUE, len(value)) + value.encode()
    total_length = _FRAMING_BYTES + len(encoded_headers) + len(payload)
    lengths = struct.pack(">II", total_length, len(encoded_headers))
    content = lengths + _checksum(lengths) + encoded_headers + payload
    return content + _checksum(content)


def _checksum(data: bytes) -> bytes:
    return struct.pack(">I", zlib.crc32(data))
