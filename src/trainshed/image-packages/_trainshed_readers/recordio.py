"""The layout of RecordIO and of SageMaker's protobuf records, for the code that reads or writes them.

RecordIO is the framing: each record is a header and its bytes, padded to a multiple of four. In RecordIO-protobuf,
those bytes are one row, as a protobuf message:

    Record   two maps from a name to a Value: `features` and `label`.
    Value    one tensor, of float32, float64 or int32.
    tensor   its `values`, and if it is sparse their columns (`keys`) and the row's width (`shape`).
"""

import struct

HEADER = struct.Struct("<II")  # The magic number, and a word that holds a flag and the record's size.
MAGIC = 0xCED7230A
SIZE_BITS = 29  # The size is in the word's low bits, and the flag is above them.

# The numbers of protobuf's fields: in a Record, in an entry of a map, in a Value, and in a tensor.
FEATURES, LABEL = 1, 2
ENTRY_KEY, ENTRY_VALUE = 1, 2
FLOAT32, FLOAT64, INT32 = 2, 3, 7
VALUES, KEYS, SHAPE = 1, 2, 3


def padding(size: int) -> int:
    """Return the number of bytes that follow a record of this size."""
    return -size % 4
