"""The built-in algorithm's answers when SAGEMAKER_INFERENCE_OUTPUT selects their fields.

That variable lists names such as `predicted_label,probability`. Which of them exist depends on the model's objective.
"""

from __future__ import annotations

import json
import math
import struct
from typing import Any

from _trainshed_readers import recordio

from _trainshed_server.messages import CSV, JSON

JSON_LINES = "application/jsonlines"
PROTOBUF = "application/x-recordio-protobuf"
_REGRESSIONS = ("reg:squarederror", "reg:logistic", "reg:gamma", "reg:absoluteerror", "reg:tweedie")


def select_fields(prediction: Any, names: list[str], objective: str, class_count: int) -> dict[str, Any]:
    """Return the named fields for one row's prediction. One that the objective lacks is NaN, and comes last."""
    fields = _all_fields(prediction, objective, class_count)
    selected = {name: value for name, value in fields.items() if name in names}
    return {**selected, **{name: math.nan for name in names if name not in fields}}


def encode_fields(rows: list[dict[str, Any]], names: list[str], accept: str, *, is_batch: bool) -> bytes:
    """Return the rows in the content type `accept`. `is_batch` is true in a transform job."""
    if accept == JSON:
        return json.dumps({"predictions": rows}).encode()
    if accept == JSON_LINES:
        return "".join(f"{json.dumps(row)}\n" for row in rows).encode()
    if accept == PROTOBUF:
        return b"".join(map(_record, rows))
    if accept != CSV:
        raise ValueError(f"The fields cannot be written as {accept}.")
    text = "\n".join(",".join(_csv_field(row[name]) for name in names) for row in rows)
    return (f"{text}\n" if is_batch else text).encode()


def _all_fields(prediction: Any, objective: str, class_count: int) -> dict[str, Any]:
    """Return every field that the objective has for one row.

    `prediction` is a list of each class's probability for multi:softprob, the class itself for binary:hinge and
    multi:softmax, and otherwise a score.
    """
    if objective in _REGRESSIONS:
        return {"predicted_score": prediction}
    if objective == "multi:softprob":
        score = max(prediction)
        scores = prediction
        label = prediction.index(score)
    elif objective in ("binary:logistic", "binary:logitraw", "binary:hinge", "multi:softmax"):
        score = prediction
        scores = [1 - prediction, prediction]
        threshold = {"binary:logistic": 0.5, "binary:logitraw": 0}.get(objective)
        label = prediction if threshold is None else int(prediction > threshold)
    else:
        raise ValueError(f"SAGEMAKER_INFERENCE_OUTPUT does not apply to the objective {objective}.")
    fields = {"predicted_label": label, "labels": list(range(class_count or 2))}
    if objective in ("binary:logistic", "multi:softprob"):
        fields.update(probability=score, probabilities=scores)
    return {**fields, "raw_score": score, "raw_scores": scores}


def _csv_field(value: Any) -> str:
    return f'"{value}"' if isinstance(value, list) else str(value)


def _record(row: dict[str, Any]) -> bytes:
    """Return a RecordIO record whose map `label` has each field as a tensor of float32."""
    message = b""
    for name, value in row.items():
        numbers = value if isinstance(value, list) else [value]
        tensor = _protobuf_field(recordio.VALUES, struct.pack(f"<{len(numbers)}f", *numbers))
        entry = _protobuf_field(recordio.ENTRY_KEY, name.encode())
        entry += _protobuf_field(recordio.ENTRY_VALUE, _protobuf_field(recordio.FLOAT32, tensor))
        message += _protobuf_field(recordio.LABEL, entry)
    padding = bytes(recordio.padding(len(message)))
    return recordio.HEADER.pack(recordio.MAGIC, len(message)) + message + padding


def _protobuf_field(number: int, content: bytes) -> bytes:
    """Return a field of the wire type 2: its tag, its length as a varint, and its content."""
    head = bytearray([number << 3 | 2])
    length = len(content)
    # A varint has seven bits in each byte, lowest first. A byte's top bit says that another byte follows.
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    head.append(length)
    return bytes(head) + content
