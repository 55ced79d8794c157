"""Parses an error's message for its own advice, and for the GPU memory that other processes hold.

`fields.py` offers both to the sentences of a rule's summary and fix.
"""

import re

# A sentence of an error's message that tells the user what to do.
_ADVICE = re.compile(
    r"[.:,!;] +"  # The end of the clause before it, as in `Bad shape. Try a smaller batch.`
    # "Please", unless it only sends the user elsewhere.
    r"((?:[Pp]lease (?!report|open|file|see|refer|contact)"
    r"|Use |Try |Set |Pass |Call |Consider |Make sure "  # Other words that open advice.
    r"|Either |Specify "
    r"|You (?:should|need|must|have to|can|may want|might want) |To (?:fix|avoid|use) )"
    r".{5,190}?)"  # The rest of the sentence. One that is very short or long is not worth quoting.
    # A full stop that ends a sentence, unlike that in torch.load, or else the end of the message.
    r"(?:\.(?: |$)|$)"
)
_GIB_IN = {"bytes": 2**-30, "KiB": 2**-20, "MiB": 2**-10, "GiB": 1}
# Other processes are worth naming when they hold more than this share of a GPU.
_SHARE_OF_OTHERS = 0.3


def own_advice(message: str) -> str | None:
    """Return what the error's own message tells the user to do, or None."""
    advice = _ADVICE.search(message)
    return advice[1] if advice else None


def gpu_memory_of_others(message: str) -> str | None:
    """Return how much of the GPU other processes hold, such as "9.5 GiB", or None if that is little or unknown.

    `message` is PyTorch's out-of-memory message, whose wording differs between versions.
    """
    total = _size_gib(message, "total capac\\w+ of {}") or _size_gib(message, "{} total capacity")
    free = _size_gib(message, "{} (?:is )?free")
    own = _size_gib(message, "this process has {}") or _size_gib(message, "{} reserved in total")
    allocated = _size_gib(message, "{} is allocated by PyTorch")
    if own is None and allocated is not None:
        own = allocated + (_size_gib(message, "{} is reserved by PyTorch") or 0)
    if total is None or free is None or own is None:
        return None
    held_by_others = total - free - own
    if held_by_others < total * _SHARE_OF_OTHERS:
        return None
    return f"{held_by_others:.1f} GiB"


def _size_gib(message: str, pattern: str) -> float | None:
    """Return the size in GiB that the message gives where the pattern has `{}`, or None.

    For the pattern "{} free", a message with "512.00 MiB free" gives 0.5.
    """
    number_and_unit = rf"(\d+(?:\.\d+)?) ({'|'.join(_GIB_IN)})"
    found = re.search(pattern.format(number_and_unit), message)
    return float(found[1]) * _GIB_IN[found[2]] if found else None
