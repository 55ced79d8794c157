"""`trainshed purge`: ends everything that runs, and deletes the home."""

import click

from trainshed.cli.common import output
from trainshed.cli.service.shutdown import shut_down
from trainshed.client.display.terminal import one_line
from trainshed.client.service.connection import Connection, uses_ray
from trainshed.model.errors import TrainshedError
from trainshed.system.home import Home
from trainshed.upkeep.access import local_home
from trainshed.upkeep.removal import is_home, remove_home


@click.command()
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
def purge(yes: bool) -> None:
    """End all jobs and the service, and delete the home: every job, model, object, log, key and cache.

    Backups, linked folders and outside buckets stay as they are.
    """
    home = local_home()
    if not is_home(home):
        click.echo(f"There is no home at {home.root}.")
        return
    if not yes and not _is_confirmed(home):
        raise TrainshedError("Nothing was deleted.", "Add --yes to delete the home without being asked.")
    if uses_ray(home):
        # Only the service reaches the agents on other nodes. It stops replicas as it shuts down.
        shut_down(Connection.open(), stop_jobs=True)
    # A folder of the home may be a link to another disk. Only the link is removed.
    elsewhere = [
        path.resolve() for path in (home.objects, home.logs, home.jobs, home.cache) if path.is_symlink()
    ]
    not_removed = remove_home(home)
    click.echo(f"Deleted the home at {home.root}.")
    for path in (*elsewhere, *not_removed):
        output.note(f"Left in place: {one_line(str(path))}")


def _is_confirmed(home: Home) -> bool:
    try:
        return click.confirm(f"Delete {home.root}, with all of its jobs, models and data?", err=True)
    except click.Abort:
        return False
