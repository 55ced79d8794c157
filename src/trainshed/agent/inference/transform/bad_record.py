"""Finds the record for which a model refuses a batch, so that a transform job's error can name that record.

A batch is several records of an input file, such as lines of CSV, that are sent to the model in one request.
"""

import io
import time
from array import array
from collections.abc import Callable

from trainshed.model.inference.transform.batches import Batch, record_ends
from trainshed.model.inference.transform.settings import SplitType

_PATIENCE_S = 30


def narrow(batch: Batch, split: SplitType, is_refused: Callable[[Batch], bool]) -> Batch:
    """Return the first record that the model refuses, or a range that includes it if time runs out.

    This is a binary search over the number of records that are sent, and `is_refused` sends one try. Each try starts
    with the batch's first record, since a row may be wrong only beside the others.
    """
    offsets = array("Q", [0])  # Item N is the size in bytes of the first N records.
    offsets.extend(record_ends(io.BytesIO(batch.body), split, len(batch.body)))
    deadline = time.monotonic() + _PATIENCE_S
    accepted = 0  # The most records that the model is known to accept.
    refused = batch.record_count  # The fewest that it is known to refuse.
    while refused - accepted > 1 and time.monotonic() < deadline:
        count = (accepted + refused) // 2
        if is_refused(Batch(batch.body[: offsets[count]], batch.first, count)):
            refused = count
        else:
            accepted = count
    return Batch(batch.body[offsets[accepted] : offsets[refused]], batch.first + accepted, refused - accepted)
