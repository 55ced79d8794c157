"""Streams an answer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def send_intermediate_predict_response(
    ret: Sequence[Any], req_id_map: object, message: str, code: int, context: Any = None
) -> None:
    """Send a part of the answer at once. `ret` has one for each request of a batch, so here it has one."""
    if context is None:
        raise TypeError("Pass the hook's context as the last argument of send_intermediate_predict_response.")
    context.send_part(ret[0])
