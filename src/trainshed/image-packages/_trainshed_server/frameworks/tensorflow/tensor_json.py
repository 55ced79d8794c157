"""Converts between tensors and the JSON of TensorFlow Serving's REST API.

A request goes by rows, with `instances`, or by columns, with `inputs`, and its answer does the same. Answers are laid
out by hand, since `json.dumps` cannot give TensorFlow Serving's line breaks and digits.
"""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

_INDENT = "    "
# By a float's size in bytes: the digits to try first, and those that always suffice.
_FLOAT_DIGITS = {2: (6, 9), 4: (6, 9), 8: (6, 17)}


def parse_request(body: bytes) -> dict[str, Any]:
    request = json.loads(body, object_hook=_decode_base64)
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise ValueError("The request must be a JSON object with either 'instances' or 'inputs'.")
    return request


def named_inputs(request: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Return the value of each of the model's inputs, which are `names`, from a request by rows or by columns.

    `{"instances": [{"a": 1}, {"a": 2}]}` and `{"inputs": {"a": [1, 2]}}` both give `{"a": [1, 2]}`. If the model
    has only one input, the request need not name it.
    """
    if "inputs" in request:
        given = request["inputs"]
    else:
        given = request["instances"]
        if not isinstance(given, list) or not given:
            raise ValueError("'instances' must be a list with at least one instance.")
        if isinstance(given[0], dict):
            if not all(isinstance(row, dict) and row.keys() == given[0].keys() for row in given):
                raise ValueError("All instances must name the same inputs.")
            given = {name: [row[name] for row in given] for name in given[0]}
    if not isinstance(given, dict) and len(names) == 1:
        return {names[0]: given}
    if not isinstance(given, dict) or set(given) != set(names):
        raise ValueError(f"The request must name exactly the model's inputs: {', '.join(sorted(names))}.")
    return given


def to_array(name: str, value: Any, dtype: Any) -> Any:
    """Return an input as an array. Where NumPy would round a number or parse a text, raise ValueError."""
    if numpy.dtype(dtype) == object:
        return numpy.array(value, dtype=object)
    array = numpy.array(value)
    # NumPy's kinds: b is boolean, i and u are integers with and without a sign, and f is float.
    # A boolean input takes only booleans, an integer one only integers, and any other takes all numbers.
    allowed_kinds = {"b": "b", "i": "iu", "u": "iu"}.get(numpy.dtype(dtype).kind, "iuf")
    if array.size and array.dtype.kind not in allowed_kinds:
        raise ValueError(
            f"The input {name} must hold values of the type {numpy.dtype(dtype)}, in rows of one length."
        )
    return array.astype(dtype)


def write_rows(outputs: Mapping[str, Any]) -> str:
    """Return the answer to a request that has `instances`."""
    sizes = {len(array) if array.ndim else None for array in outputs.values()}
    if len(sizes) != 1 or None in sizes:
        raise ValueError(
            "The outputs do not have one row for each instance. Send 'inputs' in place of 'instances'."
        )
    texts = {name: _as_texts(name, array) for name, array in outputs.items()}
    if len(texts) == 1:
        # TensorFlow Serving puts a lone output's rows on one line, and only the closing bracket on the next.
        (rows,) = texts.values()
        return _answer("predictions", f"[{', '.join(map(_on_one_line, rows))}\n{_INDENT}]")
    instances = []
    for row in zip(*texts.values()):
        members = [f"{json.dumps(name)}: {_on_one_line(value)}" for name, value in zip(texts, row)]
        instances.append(_block("{}", members, depth=2))
    return _answer("predictions", _block("[]", instances, depth=1))


def write_columns(outputs: Mapping[str, Any]) -> str:
    """Return the answer to a request that has `inputs`."""
    texts = {name: _as_texts(name, array) for name, array in outputs.items()}
    if len(texts) == 1:
        (only,) = texts.values()
        return _answer("outputs", _indented(only, depth=1))
    members = [f"{json.dumps(name)}: {_indented(value, depth=2)}" for name, value in texts.items()]
    return _answer("outputs", _block("{}", members, depth=1))


def _decode_base64(document: dict[str, Any]) -> Any:
    return base64.b64decode(document["b64"]) if document.keys() == {"b64"} else document


def _as_texts(name: str, array: Any) -> Any:
    """Return an array as nested lists that hold the JSON of each element."""
    if array.dtype.kind == "f":
        texts = [_float_text(value, array.dtype) for value in array.ravel().tolist()]
    elif array.dtype.kind not in "OS":  # Those two kinds hold strings.
        texts = [json.dumps(value) for value in array.ravel().tolist()]
    elif name.endswith("_bytes"):  # To TensorFlow Serving, this ending marks a binary output.
        texts = [json.dumps({"b64": base64.b64encode(value).decode()}) for value in array.ravel()]
    else:
        texts = [json.dumps(value.decode(errors="replace"), ensure_ascii=False) for value in array.ravel()]
    return numpy.array(texts, dtype=object).reshape(array.shape).tolist()


def _float_text(value: float, dtype: Any) -> str:
    if not math.isfinite(value):
        return json.dumps(value)
    few, enough = _FLOAT_DIGITS[dtype.itemsize]
    text = f"{value:.{few}g}"
    if float(dtype.type(text)) != value:
        text = f"{value:.{enough}g}"
    return text if "." in text or "e" in text else f"{text}.0"


def _answer(key: str, value: str) -> str:
    return _block("{}", [f'"{key}": {value}'], depth=0)


def _on_one_line(texts: Any) -> str:
    return texts if isinstance(texts, str) else f"[{', '.join(map(_on_one_line, texts))}]"


def _indented(texts: Any, depth: int) -> str:
    if isinstance(texts, str):
        return texts
    return _block("[]", [_indented(each, depth + 1) for each in texts], depth)


def _block(brackets: str, items: list[str], depth: int) -> str:
    """Return the items between the two brackets, each on its own line, indented for this depth."""
    if not items:
        return brackets
    lines = ",\n".join(_INDENT * (depth + 1) + item for item in items)
    return f"{brackets[0]}\n{lines}\n{_INDENT * depth}{brackets[1]}"
