"""`trainshed process`: submits a script as a processing job, and follows it."""

from typing import Any

import click

from trainshed.cli.common import script_flags
from trainshed.cli.common.script_flags import WholeSeconds, pairs_option
from trainshed.cli.submit.following import detach_flag, follow_new_job, json_flag, log_is_in_view
from trainshed.client.service.connection import Connection
from trainshed.client.submit.interpreter import chosen_interpreter
from trainshed.client.submit.processing import ProcessingSubmission
from trainshed.client.submit.request import job_settings


@click.command()
@click.argument("script")
@click.argument("arguments", nargs=-1, metavar="[-- ARGS...]")
@pairs_option(
    "--input", "inputs", metavar="NAME=PATH_OR_URI", help="Input data, found at $PROCESSING_INPUT_NAME."
)
@pairs_option(
    "--output",
    "outputs",
    metavar="NAME=PATH_OR_URI",
    help="Where to deliver the files saved in $PROCESSING_OUTPUT_NAME.",
)
@script_flags.source_dir_flag
@script_flags.no_gitignore_flag
@script_flags.env_flag
@script_flags.tag_flag
@script_flags.name_flag
@script_flags.python_flag
@script_flags.image_flag
@script_flags.instance_type_flag
@script_flags.instance_count_flag
@click.option("--max-run", type=WholeSeconds(), help="Stop after running this long: 90, 30m. [default: 9d]")
@script_flags.network_isolation_flag
@detach_flag
@json_flag
def process(
    script: str,
    arguments: tuple[str, ...],
    inputs: dict[str, str],
    outputs: dict[str, str],
    source_dir: str | None,
    no_gitignore: bool,
    name: str | None,
    python: str | None,
    detach: bool,
    as_json: bool,
    **settings: Any,  # The other flags, which are named as the fields of `JobSettings`.
) -> None:
    """Run SCRIPT as a SageMaker processing job, and follow its log.

    The script finds each input in /opt/ml/processing/input/NAME, and saves each output in
    /opt/ml/processing/output/NAME. Outputs are delivered only if the job completes. Exits as `train` does.

    \b
      trainshed process prepare.py --input raw=./data --output clean=./clean
      trainshed process prepare.py --source-dir src --output report=s3://bucket/report -- --top 100
    """
    submission = ProcessingSubmission(
        Connection.open(),
        script=script,
        arguments=arguments,
        source_dir=source_dir,
        use_gitignore=not no_gitignore,
        name=name,
        inputs=inputs,
        outputs=outputs,
        settings=job_settings(**settings),
    )
    options = {
        "interpreter": chosen_interpreter(python),
        "own_python": python is not None,  # Only an interpreter that the user names outranks the image.
    }
    job = submission.submit(options, quiet=log_is_in_view(detach, as_json))
    follow_new_job(job, submission.notices, detach=detach, as_json=as_json)
