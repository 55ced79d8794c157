"""`trainshed logs`."""

import contextlib
import sys

import click

from trainshed.client.jobs.job import find_job, print_logs, telling_news
from trainshed.client.service.connection import Connection
from trainshed.model.errors import NotFound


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
    job, description = find_job(Connection.open(), name)
    hosts = description["Trainshed"]["hosts"]
    if host is not None and host not in hosts:
        raise NotFound(f"Job {job.name} has no host {host!r}.", f"Its hosts are {', '.join(hosts)}.")
    with telling_news(job) if follow else contextlib.nullcontext():
        print_logs(job, sys.stdout, follow=follow, hosts=[host] if host else hosts, line=-(tail or 0))
