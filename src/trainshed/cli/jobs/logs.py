"""`trainshed logs`: prints or follows a job's log."""

import contextlib
import sys

import click

from trainshed.client.jobs.job import find_job, print_logs, reporting_waits
from trainshed.client.service.connection import Connection


@click.command()
@click.argument("name", metavar="JOB")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job ends.")
@click.option("-n", "--tail", type=click.IntRange(1, 10**9), metavar="N", help="Start N lines from the end.")
@click.option("--host", metavar="algo-N", help="Only this host's log.")
def logs(name: str, follow: bool, tail: int | None, host: str | None) -> None:
    """Print what a job has written to stdout and stderr, over all its attempts.

    Colours and progress bars are kept. Other terminal escapes are dropped.

    \b
      trainshed logs last -f
      trainshed logs my-job --tail 50
    """
    job, _ = find_job(Connection.open(), name)
    first_line = -tail if tail else 0  # A negative number counts from the end.
    with reporting_waits(job) if follow else contextlib.nullcontext():
        print_logs(job, sys.stdout, follow=follow, hosts=[host] if host else (), line=first_line)
