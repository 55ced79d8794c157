"""Parses an error's message for its own advice, and for the GPU memory that other processes hold.

A rule describes one known failure, and its summary and fix are templates. `fields.py` fills these two values into them.
"""

import re

# The words with which a sentence of advice opens.
_OPENS_ADVICE = (
    r"[Pp]lease (?!report|open|file|see|refer|contact)"  # "Please", unless it only sends the user elsewhere.
    r"|Use |Try |Set |Pass |Call |Consider |Make sure |Either |Specify "
    r"|You (?:should|need|must|have to|can|may want|might want) |To (?:fix|avoid|use) "
)
# In `Bad shape. Try a smaller batch.`, the group is "Try a smaller batch".
_ADVICE = re.compile(
    r"[.:,!;] +"  # The end of the clause before the advice.
    rf"((?:{_OPENS_ADVICE}).{{5,190}}?)"  # A sentence that is very short or long is not worth quoting.
    r"(?:\.(?: |$)|$)"  # A full stop that ends a sentence, unlike that in torch.load, or the message's end.
)
_GIB_PER_UNIT = {"bytes": 2**-30, "KiB": 2**-20, "MiB": 2**-10, "GiB": 1}
# Other processes are worth naming when they hold more than this share of a GPU.
_SHARE_OF_OTHERS = 0.3


def own_advice(message: str) -> str | None:
    """Return what the error's own message tells the user to do, or None."""
    advice = _ADVICE.search(message)
    return advice[1] if advice else None


def gpu_memory_of_others(message: str) -> str | None:
    """Return how much of the GPU other processes hold, such as "9.5 GiB", or None if that is little or unknown.

    `message` is PyTorch's out-of-memory message. Newer versions use the first wording, and older ones the second:

        total capacity of 16 GiB of which 1 GiB is free. Including non-PyTorch memory, this process has 2 GiB
        16 GiB total capacity; 1 GiB free; 2 GiB reserved in total
    """
    # `{}` stands for the size. Some versions misspell "capacity".
    total = _size_gib(message, r"total capac\w+ of {}") or _size_gib(message, "{} total capacity")
    free = _size_gib(message, "{} (?:is )?free")
    own = _own_memory_gib(message)
    if total is None or free is None or own is None:
        return None
    held_by_others = total - free - own
    if held_by_others < total * _SHARE_OF_OTHERS:
        return None
    return f"{held_by_others:.1f} GiB"


def _own_memory_gib(message: str) -> float | None:
    """Return how much of the GPU the failed process itself holds, or None if the message does not say."""
    whole = _size_gib(message, "this process has {}") or _size_gib(message, "{} reserved in total")
    if whole is not None:
        return whole
    # Add up what PyTorch has in use, and what it has reserved besides.
    allocated = _size_gib(message, "{} is allocated by PyTorch")
    if allocated is None:
        return None
    return allocated + (_size_gib(message, "{} is reserved by PyTorch") or 0)


def _size_gib(message: str, pattern: str) -> float | None:
    """Return the size in GiB that the message gives where the pattern has `{}`, or None.

    For the pattern "{} free", a message with "512.00 MiB free" gives 0.5.
    """
    number_and_unit = rf"(\d+(?:\.\d+)?) ({'|'.join(_GIB_PER_UNIT)})"
    found = re.search(pattern.format(number_and_unit), message)
    return float(found[1]) * _GIB_PER_UNIT[found[2]] if found else None
