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
    """Return the most recent call in a crash's stack that is in the user's code, and not in a library, or None."""
    in_traceback_order = _crash_stack(scan)[::-1]
    return users_frame(in_traceback_order)


def with_crash_site(diagnosis: Diagnosis, scan: LogScan) -> Diagnosis:
    """Return the diagnosis with a fix that names where the job crashed, if the log shows that.

    The usual fix for a crash says to set PYTHONFAULTHANDLER, which is of no use if the log has the stack already.
    """
    asks_for_a_stack = "PYTHONFAULTHANDLER" in diagnosis.fix
    stack = _crash_stack(scan) if asks_for_a_stack else ()
    if not stack:
        return diagnosis
    last_call = stack[0]
    site = f"{last_call.function or 'a call'} ({last_call.file}, line {last_call.line})"
    fix = (
        f"It crashed in {site}. Check what that call is given, or try another version of the library it uses."
    )
    return replace(diagnosis, fix=fix)


def _crash_stack(scan: LogScan) -> Sequence[Frame]:
    """Return the stack of the last thread that crashed, with the most recent call first, or () if there is none.

    faulthandler calls that thread "Current thread". If no stack is marked so, the log's first one stands in.
    """
    of_any_thread = []
    of_current_thread = []
    for dump in scan.dumps:  # The stacks that belong to no exception.
        # `start` is the index of the line with the first frame, and the header is the line above.
        header = scan.lines[dump.start - 1].text if dump.start else ""
        if "most recent call first" in header:
            of_any_thread.append(dump.frames)
            if "Current thread" in header:
                of_current_thread.append(dump.frames)
    if of_current_thread:
        return of_current_thread[-1]
    return of_any_thread[0] if of_any_thread else ()
