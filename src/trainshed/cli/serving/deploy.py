"""`trainshed deploy`: serves a model as an endpoint, and with --reload deploys each edit of its handler.

Each deployment creates a model and an endpoint config of one new name, creates or updates the endpoint with them,
waits until it is in service or has failed, and deletes the config that is no longer used.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from trainshed.cli.common import output
from trainshed.cli.main import EXIT_JOB_FAILED, report
from trainshed.cli.serving.model_flags import model_flags, prepare_model
from trainshed.cli.serving.problems import problem_lines
from trainshed.client.display.terminal import one_line
from trainshed.client.jobs.log_reader import LogPrinter
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.client.serving.endpoint import (
    DEPLOYED_FOR,
    EndpointLog,
    check_endpoint_name,
    discard_config,
    endpoint_path,
    find_endpoint,
    new_config_name,
    uploads_folder,
    wait_until_settled,
)
from trainshed.client.serving.model_plan import ModelPlan
from trainshed.client.submit.request import tag_list, unique_name
from trainshed.model.errors import NotFound, TrainshedError

_WATCH_PAUSE_S = 0.2
_OUTPUT_IN_VIEW = 4000  # This many of the latest characters printed count as still on the screen.
_SERVERLESS = {"MemorySizeInMB": 6144, "MaxConcurrency": 200}  # The most that AWS allows.

Stamps = dict[str, tuple[int, int]]  # Each file's size and time of change.


@click.command()
@model_flags
@click.option(
    "--name", metavar="NAME", help="The endpoint, which is updated if it exists. [default: the job's name]"
)
@click.option("--serverless", is_flag=True, help="Sleep when idle, and wake on a request.")
@click.option("--reload", is_flag=True, help="Keep running, and deploy again on each edit of the handler.")
@output.json_flag
@click.pass_context
def deploy(
    ctx: click.Context,
    /,
    name: str | None,
    instance_type: str,
    instance_count: int,
    serverless: bool,
    reload: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Serve a job's model, a registered one, a model.tar.gz or a folder as an endpoint, and print its name.

    A job supplies its image and handler. An update drops no request, and if it fails the old model goes on
    serving. Exits with 1 if the model could not be loaded.

    \b
      trainshed deploy last --name digits
      trainshed deploy churn/3
      trainshed deploy model.tar.gz --handler inference.py --reload
    """
    if reload and as_json:
        raise click.UsageError("--reload does not end, so it cannot print --json.")
    given = [each for each in ("instance_type", "instance_count") if _was_given(ctx, each)]
    if serverless and given:
        raise click.UsageError("A serverless endpoint has no --instance-type and no --instance-count.")
    connection = Connection.open()
    # A warm server keeps its imports loaded between deployments, so that each reload is quick.
    model = prepare_model(connection, warm=reload, **flags)
    if reload:
        _use_local_handler(model)
    if name is None and model.package:
        name = model.package.partition("/")[0]  # Its group, so that the next version updates this endpoint.
    file_name = os.path.basename(str(model.data).rstrip("/"))
    name = name or model.job_name or unique_name(file_name.partition(".")[0])
    size: dict[str, Any] = {"InstanceType": instance_type, "InitialInstanceCount": instance_count}
    if serverless:
        size = {"ServerlessConfig": _SERVERLESS}
    deployer = _Deployer(connection, name, model, size)
    try:
        # The files are stamped first, so that an edit made during this deployment is noticed.
        stamps = _stamps(model) if reload else {}
        is_deployed = deployer.deploy()
        if as_json:
            output.print_json(find_endpoint(connection, name))
        elif is_deployed:
            click.echo(name)
            output.note(output.dim(f"Send it a request with `trainshed invoke {name} --data TEXT`."))
        if reload:
            _deploy_on_each_edit(deployer, model, stamps)
    except KeyboardInterrupt:
        output.note(f"\nThe endpoint is left as it is. `trainshed endpoints {name} --delete` deletes it.")
        raise
    if not is_deployed:
        ctx.exit(EXIT_JOB_FAILED)


class _Deployer:
    """Creates or updates one endpoint, and shows its replicas' logs on stderr."""

    def __init__(self, connection: Connection, name: str, model: ModelPlan, size: dict[str, Any]) -> None:
        self._connection = connection
        self._name = name
        self._model = model
        self._size = size  # The variant's fields for its instances, or its ServerlessConfig.
        self._log = EndpointLog(connection)
        self._latest_output = ""
        self._waits: set[str] = set()  # The reasons for waiting that have been printed.
        check_endpoint_name(name)  # Before anything is uploaded under it.
        if wait_until_settled(connection, name):
            # The endpoint exists, and its earlier log is not about this deployment.
            self._log.skip(find_endpoint(connection, name))

    def deploy(self) -> bool:
        """Deploy the model with its handler as it is now, and return whether that serves."""
        connection = self._connection
        name = self._name
        started_at = time.monotonic()
        self._latest_output = ""
        config_name = new_config_name(name)
        former_config = self._start(config_name)
        described = wait_until_settled(connection, name, self.print_log)
        if described is None:
            raise NotFound(f"The endpoint {name} has been deleted meanwhile.")
        self.print_log()
        is_current = described["EndpointConfigName"] == config_name
        # After a failed update, the endpoint is back on its former config.
        unused = former_config if is_current else config_name
        if unused:
            discard_config(connection, name, unused)
        for notice in find_endpoint(connection, name)["notices"]:
            output.note(output.notice_line(one_line(notice)))
        if is_current and described["EndpointStatus"] == "InService":
            took = output.format_duration(time.monotonic() - started_at)
            output.note(f"{name}: {click.style('InService', fg='green')} after {took}")
            return True
        problems = connection.call_api("GET", endpoint_path(name, "problems"))["problems"]
        for problem in problems:
            if problem["is_of_deployment"]:
                lines = list(problem_lines(problem, with_traceback=False))
                # A replica's log ends with its diagnosis. If that is in view, print only the problem's title.
                is_printed = problem["diagnosis"]["summary"] in self._latest_output
                output.note("\n".join(["", *(lines[:1] if is_printed else lines)]))
        return False

    def print_log(self) -> None:
        """Print what is new in the replicas' logs, and any new reason for which a replica waits."""
        endpoint = find_endpoint(self._connection, self._name)
        with LogPrinter(sys.stderr) as printer:
            for replica, text in self._log.read(endpoint):
                printer.write(replica, text)
                self._latest_output = (self._latest_output + text)[-_OUTPUT_IN_VIEW:]
        for each in endpoint["replicas"]:
            if each["waiting_for"] and each["waiting_for"] not in self._waits:
                self._waits.add(each["waiting_for"])
                output.note(one_line(each["waiting_for"]))

    def _start(self, config_name: str) -> str | None:
        """Create the model and its config, and point the endpoint at them. Return the config that the endpoint had."""
        connection = self._connection
        name = self._name
        tags = {DEPLOYED_FOR: name}
        uploads = uploads_folder(connection, name).child(config_name)
        for notice in self._model.create(config_name, uploads, tags):
            output.note(one_line(notice))
        config = {
            "EndpointConfigName": config_name,
            "ProductionVariants": [{"VariantName": "AllTraffic", "ModelName": config_name, **self._size}],
            "Tags": tag_list(tags),
        }
        try:
            connection.sagemaker("CreateEndpointConfig", config)
            before = wait_until_settled(connection, name, self.print_log)
            if before and before["EndpointStatus"] == "Failed":  # That cannot be updated.
                connection.sagemaker("DeleteEndpoint", {"EndpointName": name})
                wait_until_settled(connection, name)
            is_serving = before is not None and before["EndpointStatus"] == "InService"
            operation = "UpdateEndpoint" if is_serving else "CreateEndpoint"
            connection.sagemaker(operation, {"EndpointName": name, "EndpointConfigName": config_name})
        except ServiceError:
            # The model is deleted along with its config, or by itself if the config was never made.
            if not discard_config(connection, name, config_name):
                connection.sagemaker("DeleteModel", {"ModelName": config_name})
            raise
        return before["EndpointConfigName"] if before else None


def _was_given(ctx: click.Context, parameter: str) -> bool:
    return ctx.get_parameter_source(parameter) is not click.core.ParameterSource.DEFAULT


def _use_local_handler(model: ModelPlan) -> None:
    """Take the handler from the folder that its job was submitted from, unless the user has named one."""
    if model.local_handler:
        return
    if model.job_code_origin is None or not model.job_code_origin.path.is_file():
        raise TrainshedError("--reload needs a handler on this machine to watch.", "Name it with --handler.")
    model.local_handler = model.job_code_origin


def _deploy_on_each_edit(deployer: _Deployer, model: ModelPlan, deployed: Stamps) -> None:
    """Show the endpoint's log and deploy each edit, until the user interrupts."""
    handler = model.local_handler
    assert handler is not None
    watched = handler.path if handler.alone else handler.folder  # `alone`: only that file is uploaded.
    output.note(output.dim(one_line(f"Watching {watched}. Ctrl-C ends that.")))
    current = deployed
    while True:
        time.sleep(_WATCH_PAUSE_S)
        deployer.print_log()
        previous = current
        current = _stamps(model)
        # An editor may save in several steps, so the files must first stand still.
        if not current or current != previous:
            continue
        changed = [name for name in {*current, *deployed} if current.get(name) != deployed.get(name)]
        if changed:
            output.note(output.heading(one_line(f"{min(changed)} has changed.")))
            deployed = current
            try:
                deployer.deploy()
            except TrainshedError as error:
                report(error)


def _stamps(model: ModelPlan) -> Stamps:
    """Return the state of the handler's files, or nothing while one of them is being replaced."""
    with suppress(OSError, TrainshedError):
        paths = {name: path for name, path in model.source().entries.items() if isinstance(path, Path)}
        states = {name: path.stat() for name, path in paths.items() if not _changes_by_itself(path)}
        return {name: (state.st_size, state.st_mtime_ns) for name, state in states.items()}
    return {}


def _changes_by_itself(path: Path) -> bool:
    """Return whether it is a folder, a swap file, a backup or a log, all of which change without an edit."""
    return path.is_dir() or path.name.startswith((".", "#")) or path.name.endswith(("~", ".log", "nohup.out"))
