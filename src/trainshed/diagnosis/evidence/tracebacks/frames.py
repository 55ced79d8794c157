"""Recognises the frames of a Python traceback, and tells the user's frames from a library's.

A frame is one step of a traceback, such as `File "train.py", line 3, in main`. Frames are listed outermost first, so
the last one is where the exception was raised. `finder.py` collects them with the patterns here.

A rule describes one known failure. If it has a `last_frame` pattern, it fits only a traceback that ends in such a
place. `last_places` gives the places that the pattern is tried on.
"""

import re
from collections.abc import Sequence

from trainshed.model.diagnosis import Frame

# Python's own frame: `File "train.py", line 3, in main`. That of a SyntaxError names no function.
PLAIN_FRAME = re.compile(
    r'File "(?P<file>[^"]+)", line (?P<line>\d{1,9}),?(?: in\b ?(?P<function>[\w<>.]*))?'
)
# IPython 8 and later, in a file: `File /opt/train.py:3, in main`
_IPYTHON_FRAME = re.compile(r"File (?P<file>\S+):(?P<line>\d{1,9})(?:, in (?P<function>[\w<>.]+))?")
# The same in a notebook's cell: `Cell In[2], line 3` or `Input In [2], in <cell line: 3>`
_CELL_FRAME = re.compile(r"(?:Cell|Input) (?P<file>In ?\[\d+\]),(?: line (?P<line>\d{1,9}))?")
# rich, with or without its box: `│ /opt/train.py:3 in main`
RICH_FRAME = re.compile(r"(?:│ *)?(?P<file>\S+\.py):(?P<line>\d{1,9}) in (?P<function>[\w<>.]+)")
# IPython 7 and earlier: `/opt/train.py in main` or `<ipython-input-2-9f3a> in <module>`
_OLD_IPYTHON_FRAME = re.compile(r"(?P<file>\S+\.pyx?c?|<ipython-input-[\w-]+>) in (?P<function>[\w<>.]+)")
FRAME_PATTERNS = (PLAIN_FRAME, _IPYTHON_FRAME, _CELL_FRAME, RICH_FRAME, _OLD_IPYTHON_FRAME)

# The file of a frame that is not the user's own code.
_LIBRARY = re.compile(
    r"(?:site|dist)-packages[/\\]"
    r"|[/\\]lib(?:64)?[/\\]python[\d.]*[/\\]"  # The standard library: `/usr/lib/python3.10/os.py`
    r"|[/\\]Python\d*[/\\][Ll]ib[/\\]"  # The same on Windows: `C:\Python310\Lib\os.py`
    # Code with no file, such as `<frozen runpy>`. But `<ipython...>`, `<stdin>` and `<dynamic-code...>` are the user's.
    r"|^<(?!ipython|stdin|dynamic-code)"
    r"|\.(?:pyx|pxi)$"  # Cython.
    r"|[/\\]bin[/\\][\w-]+$"  # An installed command: `/opt/conda/bin/torchrun`
    r"|/trainshed/(?:guest|image-packages)/"
    r"|/sm_drivers/|/sagemaker_remote_function_bootstrap/"  # The SDK's code that starts the script.
    r"|^code/__torch__/torch/"  # PyTorch's own layers in a saved TorchScript model.
)
_DEBUGGER_DEPTH = 4  # A frame of SageMaker Debugger counts if it is among this many last ones.


def users_frame(frames: Sequence[Frame]) -> Frame | None:
    """Return the last frame that is not a library's."""
    return next((frame for frame in reversed(frames) if not _LIBRARY.search(frame.file)), None)


def place_of(frame: Frame) -> str:
    """Return a frame's place, such as "train.py:main"."""
    return f"{frame.file}:{frame.function}"


def last_places(frames: Sequence[Frame]) -> list[str]:
    """Return the places that count as the end of a traceback.

    They are those of the last frame, of the last one in the user's code or in an installed package, and of SageMaker
    Debugger's frames near the end. The second is the caller, when the exception came from the standard library.
    """
    # An installed package lies in site-packages or dist-packages.
    of_user_or_package = [
        frame for frame in frames if "-packages" in frame.file or not _LIBRARY.search(frame.file)
    ]
    return [place_of(frame) for frame in (*frames[-1:], *of_user_or_package[-1:], *_debugger_frames(frames))]


def _debugger_frames(frames: Sequence[Frame]) -> list[Frame]:
    """Return SageMaker Debugger's frames near the end, unless the user's own code raised the exception."""
    # The debugger, smdebug, calls back into the framework, so its own frame is seldom the very last.
    found = [frame for frame in frames[-_DEBUGGER_DEPTH:] if "smdebug" in frame.file]
    if found and users_frame(frames[-1:]):
        return []
    return found
