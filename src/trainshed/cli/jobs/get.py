"""`trainshed get`: downloads and unpacks a job's results."""

from pathlib import Path

import click

from trainshed.cli.common import output
from trainshed.client.display.terminal import one_line
from trainshed.client.jobs.artifacts import download_artifacts
from trainshed.client.jobs.job import find_job
from trainshed.client.service.connection import Connection
from trainshed.model.data.sizes import format_size


@click.command()
@click.argument("name", metavar="JOB")
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
@click.option("--checkpoints", is_flag=True, help="Also fill DIR/checkpoints. Works while the job runs.")
@click.option(
    "--force", is_flag=True, help="Replace DIR/model, DIR/output and DIR/checkpoints if they exist."
)
@output.json_flag
def get(name: str, folder: Path | None, checkpoints: bool, force: bool, as_json: bool) -> None:
    """Unpack a job's model into DIR/model, and its other output into DIR/output.

    A job with named outputs has a folder in DIR for each. DIR is the job's name unless given. Nothing is
    written outside it: a link or a name that leads elsewhere is skipped and reported.

    \b
      trainshed get last
      trainshed get my-job results --checkpoints
    """
    connection = Connection.open()
    job, details = find_job(connection, name)
    parts = download_artifacts(
        connection, details, folder or Path(job.name), overwrite=force, checkpoints=checkpoints
    )
    if as_json:
        output.print_json([{**part._asdict(), "path": str(part.path.absolute())} for part in parts])
        return
    rows = [
        (one_line(str(part.path)), output.count(part.file_count, "file"), format_size(part.size_bytes))
        for part in parts
    ]
    output.print_lines(output.table(rows))
