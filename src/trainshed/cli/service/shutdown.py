"""`trainshed shutdown`: stops the service, and says what is left running. `purge` calls `shut_down` too."""

import time
from typing import Any

import click

from trainshed.cli.common import output
from trainshed.client.service.connection import Connection, running_service
from trainshed.model.errors import TrainshedError
from trainshed.model.resources import Kind
from trainshed.system.home import Home

SHUTDOWN_TIMEOUT_S = 60
KEEPER_TIMEOUT_S = 3


@click.command()
@click.option(
    "--stop-jobs", is_flag=True, help="Stop all running and queued jobs first, and endpoints' replicas."
)
@output.json_flag
def shutdown(stop_jobs: bool, as_json: bool) -> None:
    """Stop the service. Running jobs go on without it, and the next service adopts them."""
    connection = running_service()
    if connection is None:
        if as_json:
            output.print_json({"pid": None, "running": [], "queued": [], "endpoints": []})
        else:
            click.echo("No service is running.")
        return
    answer = shut_down(connection, stop_jobs=stop_jobs)
    if as_json:
        output.print_json(answer)
        return
    click.echo("The service has stopped.")
    if answer["running"]:
        click.echo(
            f"Still running: {', '.join(answer['running'])}.\n"
            "Logs, checkpoints and results wait on disk, and a job's own S3 calls fail, until any command "
            "starts the next service.\n`trainshed shutdown --stop-jobs` ends the jobs too."
        )
    if answer["queued"]:
        click.echo(f"Queued until the next service starts: {', '.join(answer['queued'])}.")
    if answer["endpoints"]:
        models = "which loads their models again" if stop_jobs else "and their models stay loaded"
        click.echo(f"These endpoints wait for the next service, {models}: {', '.join(answer['endpoints'])}.")


def shut_down(connection: Connection, *, stop_jobs: bool) -> dict[str, Any]:
    """Stop the service, and return its list of what is left. One on this machine has exited by then."""
    if stop_jobs:
        _stop_all_jobs(connection)
    answer = connection.call_api("POST", "/_trainshed/shutdown", body={"stop_jobs": stop_jobs})
    if connection.home:
        _wait_for_service_and_keeper(answer["pid"], connection.home)
    return answer


def _stop_all_jobs(connection: Connection) -> None:
    """Stop every tuning job and job, and wait for them. Each job has a grace period in which to end."""
    from trainshed.cli.jobs.control import stop_all
    from trainshed.client.jobs.job import Job
    from trainshed.client.submit.tuning import stop_all_tunings

    stop_all_tunings(connection)  # First, or each would replace its stopped trials.
    facts = connection.call_api("GET", "/_trainshed/status")
    # The queue first, or its jobs would start in the slots that the others leave.
    listed = [*facts["queue"], *facts["running"]]
    # Replicas are left to the shutdown itself, since an endpoint would replace one that was stopped here.
    listed = [job for job in listed if job["kind"] != Kind.REPLICA.value]
    jobs = [Job(job["name"], connection, job["reference"]) for job in listed]
    stop_all(jobs)
    if jobs:
        output.note(f"Stopped {', '.join(job.name for job in jobs)}.")


def _wait_for_service_and_keeper(pid: int, home: Home) -> None:
    """Wait until the service has exited, and then its parent, the keeper, which holds the port and the home's lock."""
    from trainshed.client.service.processes import wait_for_exit

    if not wait_for_exit(pid, SHUTDOWN_TIMEOUT_S):
        raise TrainshedError(
            f"The service (pid {pid}) is still there after {SHUTDOWN_TIMEOUT_S} s.",
            f"See {home.service_log}.",
        )
    # `running_service` finds one until the keeper has let go of the lock. The wait is short, since a waiting client
    # may have started a new service by now, which will not go away.
    deadline = time.monotonic() + KEEPER_TIMEOUT_S
    while running_service() and time.monotonic() < deadline:
        time.sleep(0.01)
