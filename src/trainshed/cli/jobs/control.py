"""`trainshed wait`, `stop`, `rm` and `inject`."""

import time
from collections.abc import Sequence

import click

from trainshed.cli.common import output
from trainshed.cli.common.ending import ending_line, explanation
from trainshed.cli.common.job_flags import Duration
from trainshed.cli.main import EXIT_BAD_USE, EXIT_JOB_FAILED, EXIT_TIMED_OUT, report
from trainshed.client.jobs.job import Job, find_job, reporting_waits
from trainshed.client.service.connection import Connection
from trainshed.model.errors import TrainshedError, WrongState
from trainshed.protocol.job_summary import FINAL_STATUSES

QUICK_STOP_S = 1.0  # If a stop takes longer, the user is told what it waits for.

job_names = click.argument("names", metavar="JOB...", nargs=-1, required=True)


@click.command()
@job_names
@click.option("--timeout", "timeout_s", type=Duration(), help="Give up after this long. The jobs go on.")
@output.json_flag
@click.pass_context
def wait(ctx: click.Context, names: Sequence[str], timeout_s: float | None, as_json: bool) -> None:
    """Wait for jobs to end.

    Exits with 0 if all completed, 1 if one failed or was stopped, and 124 if the time ran out. With
    --json it prints what `show --json` does, as a list if several jobs are named.

    \b
      trainshed wait last && trainshed get last
      trainshed wait job-a job-b --timeout 2h
    """
    deadline = None if timeout_s is None else time.monotonic() + timeout_s
    jobs = _find_all(names)
    statuses = set()
    for job in jobs:
        try:
            with reporting_waits(job):  # Says what a queued job is waiting for.
                job.wait(None if deadline is None else max(0, deadline - time.monotonic()), check=False)
        except TimeoutError:
            output.note(f"{job.name} has not ended yet, and goes on.")
        details = job._details()
        statuses.add(details["status"])
        if not as_json and details["status"] in FINAL_STATUSES:
            click.echo(ending_line(details))
            if why := explanation(details):
                click.echo(why)
    if as_json:
        _print_descriptions(jobs, as_list=len(names) > 1)
    if statuses & {"failed", "stopped"}:
        ctx.exit(EXIT_JOB_FAILED)
    if statuses != {"completed"}:
        ctx.exit(EXIT_TIMED_OUT)


@click.command()
@job_names
@click.option("--no-wait", is_flag=True, help="Return as soon as the jobs have been told.")
@output.json_flag
def stop(names: Sequence[str], no_wait: bool, as_json: bool) -> None:
    """Stop jobs, queued or running, and wait until they have ended.

    The script gets SIGTERM, then SIGKILL after the grace period (stop_grace_s in config.toml). What it
    has saved is uploaded, so `trainshed get` works on a stopped job.
    """
    jobs = _find_all(names)
    stop_all(jobs, wait=not no_wait)
    if as_json:
        _print_descriptions(jobs, as_list=len(names) > 1)
    else:
        output.print_lines(ending_line(job._details()) for job in jobs)


@click.command()
@job_names
@click.option("-f", "--force", is_flag=True, help="First stop the job, or end its warm pool.")
@output.json_flag
@click.pass_context
def rm(ctx: click.Context, names: Sequence[str], force: bool, as_json: bool) -> None:
    """Delete the records and logs of jobs that have ended, which frees their names.

    Their models, checkpoints and other objects stay in their buckets, as on AWS.

    \b
      trainshed rm my-job
      trainshed ls --status failed -q | xargs trainshed rm
    """
    jobs = _find_all(names)
    deleted = []
    for job in jobs:
        try:
            _delete(job, force)
        except TrainshedError as error:
            report(error)
            continue
        deleted.append(job.name)
        if not as_json:
            click.echo(f"Deleted {job.name}")
    if as_json:
        output.print_json({"deleted": deleted})
    if len(deleted) < len(jobs):
        ctx.exit(EXIT_BAD_USE)


@click.command()
@click.argument("name", metavar="JOB")
@click.argument("kind", type=click.Choice(["interrupt", "lose-host"]))
@output.json_flag
def inject(name: str, kind: str, as_json: bool) -> None:
    """Cause a fault in a running job now, to see whether it recovers.

    \b
      interrupt   A spot interruption: SIGTERM, the grace period, a last checkpoint sync.
                  The job is queued again, and spends no retry.
      lose-host   The host vanishes without warning. The job spends a retry, or fails
                  if it has none (--max-retries, RetryStrategy).

    To schedule faults instead, see --interrupt-after and the related flags of `train` and `run`.
    """
    job, details = find_job(Connection.open(), name)
    job._call("POST", "inject", body={"kind": kind})
    if as_json:
        output.print_json({"job": job.name, "kind": kind})
    else:
        event = "is being interrupted" if kind == "interrupt" else "is losing its host"
        click.echo(f"{job.name} {event}. `trainshed show {details['reference']}` has its attempts.")


def stop_all(jobs: Sequence[Job], *, wait: bool = True) -> None:
    """Stop the jobs. All are told first, so that their grace periods run side by side."""
    for job in jobs:
        job.stop()
    if wait:
        for job in jobs:
            _wait_for_stop(job)


def _find_all(names: Sequence[str]) -> list[Job]:
    """Return the named jobs, each once. All are found before any is changed, so a mistyped name does no harm."""
    connection = Connection.open()
    jobs = [find_job(connection, name)[0] for name in names]
    return list({job._address: job for job in jobs}.values())


def _print_descriptions(jobs: Sequence[Job], *, as_list: bool) -> None:
    descriptions = [job.describe() for job in jobs]
    output.print_json(descriptions if as_list else descriptions[0])


def _wait_for_stop(job: Job) -> None:
    try:
        job.wait(QUICK_STOP_S, check=False)
    except TimeoutError:
        grace = output.format_duration(job._details()["stop_grace_s"])
        output.note(
            f"{job.name} is stopping. Its script has up to {grace} to end; Ctrl-C ends only this wait."
        )
        job.wait(check=False)


def _delete(job: Job, force: bool) -> None:
    details = job._details()
    if not force and details["status"] not in FINAL_STATUSES:
        raise WrongState(f"Job {job.name} has not ended.", "Stop it first, or pass --force.")
    if not force and details["warm_pool"] == "available":
        raise WrongState(f"Job {job.name} holds a warm pool.", "Pass --force to end the pool too.")
    if details["status"] not in FINAL_STATUSES:
        stop_all([job])
    job._call("DELETE", query={"end_pool": force})
