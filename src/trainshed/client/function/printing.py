"""Shows a remote call's log as if the function ran here.

A remote call runs one of the user's Python functions as a job. The function's own output goes to stdout. Remarks,
which are the lines that trainshed adds to a log, go to stderr.
"""

import io
import sys
from functools import lru_cache
from itertools import groupby

from trainshed.client.display.terminal import plain
from trainshed.client.jobs.job import Job, reporting_waits
from trainshed.client.jobs.log_reader import LogPrinter
from trainshed.guest.function import FAILURE_MARK

_REMARK = "[trainshed] "
_ROUTINE = f"{_REMARK}Python "  # Names the environment, which is no news to a function's caller.
_NEXT_ATTEMPT = f"{_REMARK}Attempt "


def print_output(job: Job) -> None:
    """Print what the function prints, until its job ends.

    The log after FAILURE_MARK is left out, since the caller gets that text as an exception.
    """
    failed = False
    with reporting_waits(job), LogPrinter(sys.stdout) as printer:
        for host, page in job._read_logs(job._hosts, line=0, follow=True):
            if failed:
                continue  # Reading on is how this waits for the job's end.
            text, mark, _ = page.partition(FAILURE_MARK)
            failed = bool(mark)
            if _REMARK not in text:
                printer.write(host, text)
                continue
            lines = io.StringIO(text).readlines()  # Unlike `splitlines`, it splits only at line feeds.
            shown = [line for line in lines if not line.startswith(_ROUTINE)]
            # A run is a stretch of lines that are all remarks, or all the function's own.
            runs = [(key, list(run)) for key, run in groupby(shown, lambda line: line.startswith(_REMARK))]
            ends_with_remarks = bool(shown) and shown[-1].startswith(_REMARK)
            if ends_with_remarks and not failed and job.status in ("Failed", "Stopped"):
                runs.pop()  # They say why the job ended, which the exception will too.
            for is_remark, run in runs:
                if is_remark:
                    _print_remarks(run)
                else:
                    printer.write(host, "".join(run))


@lru_cache(maxsize=1000)
def print_once(remark: str) -> None:
    """Print a remark unless the cache shows that it was printed before. Most would recur in every remote call."""
    _print_remark(remark)


def _print_remark(remark: str) -> None:
    print(_REMARK + plain(remark), file=sys.stderr)


def _print_remarks(lines: list[str]) -> None:
    """Print the remarks that are new. One that announces another attempt is news each time."""
    for line in lines:
        remark = line.removeprefix(_REMARK).rstrip("\n")
        if line.startswith(_NEXT_ATTEMPT):
            _print_remark(remark)
        else:
            print_once(remark)
