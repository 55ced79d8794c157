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
FEATURES = 1
LABEL = 2
ENTRY_KEY = 1
ENTRY_VALUE = 2
FLOAT32 = 2
FLOAT64 = 3
INT32 = 7
VALUES = 1
KEYS = 2
SHAPE = 3


def padding(size: int) -> int:
    """Return the number of bytes that follow a record of this size."""
    return -size % 4
