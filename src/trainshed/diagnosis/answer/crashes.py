"""Finds where a job crashed, from the stack that faulthandler printed. `explanation.py` and `reader.py` use it.

A crash in compiled code, such as a segmentation fault, raises no exception. With PYTHONFAULTHANDLER set, Python then
prints a stack for each thread, in the opposite order to a traceback's:

    Current thread 0x00007f3a (most recent call first):
      File "/usr/lib/python3.11/ctypes/__init__.py", line 519 in string_at
      File "train.py", line 7 in <module>
"""

from collections.abc import Sequence

from msgspec.structs import replace

from trainshed.diagnosis.evidence.clues import LogScan
from trainshed.diagnosis.evidence.tracebacks.frames import users_frame
from trainshed.model.diagnosis import Diagnosis, Frame


def crash_frame(scan: LogScan) -> Frame | None:
    """Return the user's last frame in the stack of a crash, if the log has one."""
    in_traceback_order = _crash_stack(scan)[::-1]
    return users_frame(in_traceback_order)


def with_crash_site(diagnosis: Diagnosis, scan: LogScan) -> Diagnosis:
    """Replace the advice on how to get a stack with the crash's place, if the log has the stack."""
    asks_for_a_stack = "PYTHONFAULTHANDLER" in diagnosis.fix
    stack = _crash_stack(scan) if asks_for_a_stack else ()
    if not stack:
        return diagnosis
    site = f"{stack[0].function or 'a call'} ({stack[0].file}, line {stack[0].line})"
    fix = (
        f"It crashed in {site}. Check what that call is given, or try another version of the library it uses."
    )
    return replace(diagnosis, fix=fix)


def _crash_stack(scan: LogScan) -> Sequence[Frame]:
    """Return the stack of the thread that crashed, or else the first one dumped. The most recent call comes first."""
    stacks = []
    crashed = []
    for dump in scan.dumps:  # The stacks that belong to no exception.
        header = scan.lines[dump.start - 1].text if dump.start else ""  # The line above the frames.
        if "most recent call first" in header:
            stacks.append(dump.frames)
            if "Current thread" in header:
                crashed.append(dump.frames)
    if crashed:
        return crashed[-1]
    return stacks[0] if stacks else ()
