"""Finds a failed request's part of a server's log, and says why the request failed.

That part is called the request's report: a heading from our model server, and a traceback or a stack.
`service/commands/endpoint_problems.py` finds it with `request_report`, and explains it with `diagnose_request`.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trainshed.diagnosis.answer.tailoring import saved_versions
from trainshed.diagnosis.reader import diagnose
from trainshed.diagnosis.rules.loading import Rule
from trainshed.diagnosis.text.lines import CHAIN_LINKS, TRACEBACK_HEADING
from trainshed.model.diagnosis import Diagnosis, Facts
from trainshed.model.resources import Kind

# The lines with which our own model server opens a report.
_REQUEST_FAILED = "A request failed ("
_WORKER_LOST = ("A request had no answer after ", "A worker was killed by ", "A worker exited ")
_TRACEBACK = f"{TRACEBACK_HEADING}:"
# What Python's faulthandler prints above a stack, such as `Current thread 0x7f00 (most recent call first):`.
_STACK_HEADING = re.compile(r"(?:Current thread|Thread|Stack) .*most recent call first")
# An exception that says this goes on with a traceback of its own, and ends with the real error.
_TORCHSCRIPT_FAILED = "The following operation failed in the TorchScript interpreter."
_EXCEPTION = re.compile(r"[\w.]+Error: ")
_SERVER_FOLDER = "/_trainshed_server/"
_MAX_REPORT_LINES = 200


class LogLines(NamedTuple):
    """Some lines that follow one another in a log."""

    first_line: int  # Counted from 1.
    lines: list[str]


def request_report(
    log: LogLines, *, content_type: str | None, size_bytes: int, status: int
) -> LogLines | None:
    """Return what a server printed about a request, from its log around the time of the answer.

    `status` is the server's, and 0 if it gave none.
    """
    # Such as `A request failed (Content-Type: text/csv, Accept: text/csv, 52 bytes).`
    heading = f"{_REQUEST_FAILED}Content-Type: {content_type or 'none'},"
    starts = [
        index
        for index, line in enumerate(log.lines)
        if line.startswith(heading) and line.endswith(f" {size_bytes} bytes).")
    ]
    if starts:
        return _report_from(log, starts[-1])
    # A handler that refuses a request prints nothing, so any traceback nearby is another request's.
    if 400 <= status < 500:
        return None
    starts = [index for index, line in enumerate(log.lines) if line.startswith(_WORKER_LOST)]
    return _report_from(log, starts[-1]) if starts else last_traceback(log)


def last_traceback(log: LogLines) -> LogLines | None:
    """Return the log's last traceback, with those that it is chained to."""
    starts = [
        index
        for index, line in enumerate(log.lines)
        if line.startswith(_TRACEBACK) and not _follows_chain(log.lines, index)
    ]
    return _report_from(log, starts[-1]) if starts else None


def diagnose_request(report: LogLines, start_of_log: Sequence[str], rules: Sequence[Rule]) -> Diagnosis:
    """Return why a request failed. The start of the log has the warnings from the loading of the model."""
    facts = Facts(kind=Kind.REPLICA, failed=True, first_line=report.first_line)
    diagnosis = diagnose("\n".join([*report.lines, ""]), facts=facts, rules=rules)
    if diagnosis.kind == "version_clash":
        return replace(diagnosis, summary=" ".join([diagnosis.summary, *saved_versions(start_of_log)]))
    return diagnosis


def without_server_frames(lines: Sequence[str]) -> list[str]:
    """Return a traceback without the frames of our own model server, which say nothing to its user."""
    kept = []
    is_ours = False
    for line in lines:
        if not line.startswith("    "):  # A frame's source is indented more than the frame.
            is_ours = line.startswith("  File ") and _SERVER_FOLDER in line
        if not is_ours:
            kept.append(line)
    return kept


def _follows_chain(lines: Sequence[str], index: int) -> bool:
    """Return whether the traceback at `index` is chained to the one above it."""
    # Python prints a line such as "During handling of the above exception...", and then a blank line.
    return any(line.startswith(CHAIN_LINKS) for line in lines[max(index - 2, 0) : index])


def _report_from(log: LogLines, start: int) -> LogLines:
    """Return the lines from `start` to the exception that ends their traceback, or to the end of a stack."""
    lines = log.lines
    end = start + 1
    while end < len(lines):
        line = lines[end]
        is_heading = line.startswith((_TRACEBACK, *CHAIN_LINKS)) or _STACK_HEADING.match(line)
        is_frame_or_blank = not line or line.startswith(" ")
        if is_heading or is_frame_or_blank:
            end += 1
        elif chained_at := _next_chain(lines, end):
            end = chained_at
        else:
            # After a traceback, this line is the exception. After a bare stack, it is other output.
            follows_traceback = any(each.startswith(_TRACEBACK) for each in lines[start:end])
            if follows_traceback:
                end = _last_line_of_exception(lines, end) + 1
            break
    start = max(start, end - _MAX_REPORT_LINES)
    return LogLines(log.first_line + start, lines[start:end])


def _last_line_of_exception(lines: Sequence[str], exception_at: int) -> int:
    """Return the index at which an exception's text ends, as far as that can be told from other output."""
    if lines[exception_at].endswith(_TORCHSCRIPT_FAILED):
        for index in range(exception_at + 1, len(lines)):
            if _EXCEPTION.match(lines[index]):
                return index
    return exception_at


def _next_chain(lines: Sequence[str], exception_at: int) -> int | None:
    """Return the index of the line that chains an exception to the next one, or None if there is none."""
    for index in range(exception_at + 1, len(lines)):
        if lines[index].startswith(CHAIN_LINKS):
            return index
        if lines[index].startswith((_TRACEBACK, _REQUEST_FAILED, *_WORKER_LOST)):
            break
    return None
