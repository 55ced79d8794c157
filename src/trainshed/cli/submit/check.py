"""`trainshed check`: runs a job's preflight checks here, without submitting it.

It makes the plan that the job's first host would get, finds that plan's interpreter, and gives both to the agent's own
checks, with the local files in place of the upload.
"""

import json
import os
from pathlib import Path
from typing import Any

import click
import msgspec

from trainshed.agent.environments.choose import WouldBuild, choose_environment
from trainshed.agent.environments.interpreter import Interpreter, inspect_interpreter
from trainshed.agent.prepare.preflight import Folder, check_plan
from trainshed.cli.common import output
from trainshed.cli.common.script_flags import prepare_submission, script_flags
from trainshed.cli.main import EXIT_JOB_FAILED
from trainshed.client.display.terminal import one_line
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.client.submit.request import CALLERS_IMAGE
from trainshed.client.submit.training import Submission
from trainshed.client.submit.upload.source import Source
from trainshed.diagnosis.preflight.facts import Finding, Report
from trainshed.model.data.locations import S3Location
from trainshed.model.images.names import parse_image
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.spec import Channel
from trainshed.model.plans.plan import HostPlan, ServiceAccess
from trainshed.model.plans.planning import plan_host
from trainshed.model.resources import OWNER
from trainshed.model.settings.config import Config, find_mapping
from trainshed.protocol.sagemaker.training.create import parse_create_request
from trainshed.service.process.home_files import load_config

_MAX_CODE_BYTES = 8 << 20  # No more of the script and its modules is read.


@click.command()
@script_flags
@output.json_flag
@click.pass_context
def check(ctx: click.Context, /, as_json: bool, **flags: Any) -> None:
    """Find what would make SCRIPT fail as a job, without running it. Takes the flags of `train`.

    Looks for syntax errors, missing imports, hyperparameters that argparse would reject or misread,
    missing channels, empty inputs, Windows line endings, and spot without checkpoints. Exits with 1 if
    it finds any.

    \b
      trainshed check train.py --source-dir src --channel train=./data --hp epochs=3
    """
    report = _report(prepare_submission(**flags))
    if as_json:
        output.print_json(msgspec.to_builtins(report))
    else:
        for finding in report.findings:
            place = click.style(f"{one_line(finding.place)}: ", bold=True) if finding.file else ""
            click.echo(f"{place}{one_line(finding.summary)}")
            if finding.fix:
                click.echo(f"  Fix: {one_line(finding.fix)}")
        for text in report.unchecked:
            click.echo(output.dim(f"Not checked: {one_line(text)}"))
        click.echo(
            f"Found {output.count(len(report.findings), 'problem') if report.findings else 'nothing'}."
        )
    ctx.exit(EXIT_JOB_FAILED if report.findings else 0)


def _report(submission: Submission) -> Report:
    connection = Connection.open()
    dry_run = submission.plan()  # The service says whether it would refuse the job.
    plan = _first_plan(connection, submission)
    findings = [Finding("resources", dry_run["refusal"], "")] if dry_run["refusal"] else []
    try:
        interpreter = _interpreter(connection, plan)
    except AttemptFailed as error:
        interpreter = None
        findings.append(Finding("environment", error.message, error.hint))
    source = submission.source or Source()
    folder = submission.script.folder
    requirements = source.entries.get("requirements.txt")
    requirements_folder = requirements.parent if isinstance(requirements, Path) else Path()
    report = check_plan(
        plan,
        _Upload(source),
        interpreter,
        code=requirements_folder,
        empty_channels=[
            each.channel.name for each in plan.inputs if _is_empty(connection, submission, each.channel)
        ],
        local=Folder(folder) if isinstance(folder, Path) else None,
        max_code_bytes=_MAX_CODE_BYTES,
    )
    unread = [] if submission.source else ["The code, which is in S3."]
    return Report([*findings, *report.findings], [*unread, *report.unchecked])


def _first_plan(connection: Connection, submission: Submission) -> HostPlan:
    """Return the plan that the job's first host would get, with no GPUs and no key."""
    spec = parse_create_request(
        json.dumps(submission.request).encode(),
        options_header=json.dumps(submission.all_options()),
        region=connection.region,
        submitter=OWNER,
    ).spec
    config = load_config(connection.home) if connection.home else Config()
    access = ServiceAccess(connection.endpoint, access_key_id="", secret="")
    return plan_host(
        spec, spec.hosts[0], attempt=1, gpus=(), access=access, config=config, service_variables={}
    )


def _interpreter(connection: Connection, plan: HostPlan) -> Interpreter | None:
    """Return the job's Python, or None if it is on another machine, is in a container, or has yet to be built."""
    image = plan.environment.image
    mapping = find_mapping(plan.config.images, image)
    is_own_image = image != CALLERS_IMAGE and not parse_image(image).framework
    in_container = bool(mapping.container) if mapping else is_own_image
    if connection.home is None or in_container:
        return None
    cache = connection.home.cache
    try:
        chosen = choose_environment(
            plan.environment, cache=cache, variables={}, say=output.note, may_build=False
        )
    except WouldBuild:
        return None
    return inspect_interpreter(chosen.interpreter, cache)


def _is_empty(connection: Connection, submission: Submission, channel: Channel) -> bool:
    """Return whether a channel is sure to have no files, or only empty ones."""
    path = submission.local_inputs.paths.get(channel.name)
    if path:
        return _is_empty_path(path)
    source = channel.source
    # A job with no network gets its code through a channel, which is not uploaded yet.
    if not isinstance(source, S3Location) or source == submission.archive:
        return False
    try:
        return not any(size for _, size in connection.list_objects(source))
    except ServiceError as error:
        if error.code != "NotFound":  # A bucket that does not exist has no files either.
            raise
        return True


def _is_empty_path(path: Path) -> bool:
    if not path.is_dir():
        return path.stat().st_size == 0
    for here, folders, files in os.walk(path):
        if any(Path(here, name).is_symlink() for name in folders):
            return False  # The walk does not follow links, and the data may be behind one.
        for name in files:
            file = os.path.join(here, name)
            if os.path.exists(file) and os.path.getsize(file):
                return False
    return True


class _Upload:
    """The files that would be uploaded, with the methods of `Folder`, through which the checks read a job's code."""

    def __init__(self, source: Source) -> None:
        self._files = {
            name: path for name, path in source.entries.items() if isinstance(path, Path) and path.is_file()
        }
        self._folders: dict[str, set[str]] = {}  # The names in each folder. The top folder is "".
        for path in source.entries:  # "a/b.py" puts "b.py" in the folder "a", and "a" in "".
            while path:
                folder, _, name = path.rpartition("/")
                self._folders.setdefault(folder, set()).add(name)
                path = folder

    def is_file(self, path: str) -> bool:
        return path in self._files

    def is_folder(self, path: str) -> bool:
        return path in self._folders

    def read(self, path: str, most_bytes: int) -> bytes | None:
        if path not in self._files:
            return None
        with self._files[path].open("rb") as file:
            return file.read(most_bytes)

    def names(self, folder: str) -> set[str]:
        return self._folders.get(folder, set())
