"""`trainshed console`: gets a one-time sign-in link for the web console, and opens it in a browser."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlencode

import click

from trainshed.cli.common import output
from trainshed.client.jobs.job import find_job
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.client.serving.endpoint import find_endpoint
from trainshed.client.submit.executions import find_execution
from trainshed.client.submit.tuning import describe_tuning
from trainshed.model.errors import TrainshedError

_BROWSER_START_S = 30  # How long the file with the link is kept for the browser to read.


@click.command()
@click.argument("names", metavar="[JOB]...", nargs=-1)
@click.option("--no-open", is_flag=True, help="Only print the link.")
@output.json_flag
def console(names: tuple[str, ...], no_open: bool, as_json: bool) -> None:
    """Open the web console, with a link that signs one browser in.

    \b
      trainshed console               all jobs
      trainshed console last          one job, a tuning job, an endpoint or an execution
      trainshed console job-a job-b   a comparison
    """
    connection = Connection.open()
    destination = {"next": _page_of(connection, names)} if names else {}
    answer = connection.call_api("POST", "/_trainshed/console-link")
    # The ticket is the one-time secret that signs a browser in. It goes after the #, a part of a URL that is not
    # sent to servers, so it reaches no proxy's log, and no link preview can use it up.
    query = urlencode({"ticket": answer["ticket"], **destination})
    url = f"{connection.endpoint}/_trainshed/console/#/sign-in?{query}"
    if as_json:
        output.print_json({"url": url, "valid_s": answer["valid_s"]})
        return
    click.echo(url)
    output.note(f"The link works once, within {answer['valid_s'] // 60} minutes.")
    if no_open or _open_browser(url):
        return
    service_is_local = connection.home is not None
    if service_is_local and "SSH_CONNECTION" in os.environ:
        port = connection.endpoint.rpartition(":")[2]
        output.note(
            f"On your own machine, first run: ssh -N -L {port}:127.0.0.1:{port} {os.uname().nodename}"
        )


def _page_of(connection: Connection, names: tuple[str, ...]) -> str:
    """Return the console's page for these jobs. A single name may also be an endpoint, tuning job or execution."""
    try:
        found = (find_job(connection, name) for name in names)
        jobs = [quote(details["reference"], safe="") for _, details in found]
    except ServiceError as error:
        if error.code == "NotFound" and len(names) == 1:
            with suppress(TrainshedError):
                return f"/endpoints/{find_endpoint(connection, names[0])['name']}"
            with suppress(ServiceError):
                return f"/tuning/{describe_tuning(connection, names[0])['HyperParameterTuningJobName']}"
            with suppress(ServiceError):
                execution = find_execution(connection, names[0])
                return f"/pipelines/{execution['pipeline']}/{execution['id']}"
        raise
    return f"/compare?jobs={','.join(jobs)}" if len(jobs) > 1 else f"/jobs/{jobs[0]}"


def _open_browser(url: str) -> bool:
    """Open the link in the user's browser, and return whether there was one."""
    # Without a screen, Python would start a text browser, which cannot show the console.
    if sys.platform == "linux" and not any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        return False
    import html
    import subprocess
    import tempfile
    import webbrowser

    # Any user can read a browser's command line, so the link goes in a private file. That is in the user's
    # home folder, since a browser from Snap or Flatpak sees neither /tmp nor hidden folders.
    try:
        descriptor, page = tempfile.mkstemp(suffix=".html", prefix="trainshed-sign-in-", dir=Path.home())
    except OSError:
        return False
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(f'<meta http-equiv="refresh" content="0;url={html.escape(url)}">')
    # This command may end before the browser has read the file, so a detached shell removes it later.
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    removal = ["sh", "-c", f'sleep {_BROWSER_START_S}; rm -f -- "$0"', page]
    subprocess.Popen(removal, start_new_session=True, **quiet)  # type: ignore[call-overload]
    return webbrowser.open(Path(page).as_uri())
