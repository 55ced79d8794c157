"""Writes the reference's tables of commands, settings and operations from the code. `make docs` runs it.

A page marks each generated part with `<!-- generated: NAME -->` and `<!-- end -->`. What stands between the two is
replaced by the text of the function that PARTS has under NAME. The rest of the page is written by hand.
With `--check`, nothing is written, and the exit code is 1 if a page is out of date.
"""

import ast
import inspect
import json
import re
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import click
import msgspec

from trainshed.cli.main import COMMANDS, cli
from trainshed.model.settings import config
from trainshed.model.settings.listening import Listening
from trainshed.protocol.sagemaker.endpoints import unserved as endpoint_fields
from trainshed.protocol.sagemaker.model import create as model_fields
from trainshed.protocol.sagemaker.processing import unserved as processing_fields
from trainshed.protocol.sagemaker.registry import requests as package_fields
from trainshed.protocol.sagemaker.training import unserved as training_fields
from trainshed.protocol.sagemaker.transform import create as transform_fields
from trainshed.service.access import Access
from trainshed.service.core import Service
from trainshed.system.home import Home
from trainshed.wire.apis import Apis
from trainshed.wire.identity import iam
from trainshed.wire.s3 import routes as s3
from trainshed.wire.sagemaker import runtime_api

REFERENCE = Path(__file__).with_name("reference")
GENERATED_PART = re.compile(r"<!-- generated: (.+?) -->\n.*?<!-- end -->", re.DOTALL)
# A command that has at least this many flags in common with an earlier one refers to it for those.
MANY_FLAGS = 6
ALLOWED_KEYS = {
    Access.ANY_KEY: "All",
    Access.READ: "All but a job's",
    Access.WRITE_OBJECTS: "All but read-only ones",
    Access.TRACK: "All but read-only ones",
    Access.WRITE: "The owner's and members'",
    Access.OWNER: "The owner's",
}

Row = tuple[str, ...]


def table(header: Row, rows: Iterable[Row]) -> str:
    """Return a table in Markdown."""
    lines = [header, ("---",) * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def code_list(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def command_sections() -> Iterator[str]:
    """Yield an index of the commands, and then a section for each."""
    groups = groupby(COMMANDS, key=lambda name: COMMANDS[name].section)
    index = [(section, ", ".join(f"[`{name}`](#{name})" for name in names)) for section, names in groups]
    yield table(("Topic", "Commands"), index)

    earlier_flags: dict[str, list[Row]] = {}
    for name, command in subcommands(cli):
        yield f"### {name}"
        yield from help_paragraphs(name, command)
        flags = [flag_row(each) for each in command.params if isinstance(each, click.Option)]
        yield from flag_paragraphs(flags, earlier_flags)
        earlier_flags[name] = flags


def subcommands(group: click.Group) -> Iterator[tuple[str, click.Command]]:
    """Yield the commands under a group at any depth, each with its whole name, such as `bucket link`."""
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if command is None or command.hidden:
            continue
        yield name, command
        if isinstance(command, click.Group):
            yield from ((f"{name} {inner}", each) for inner, each in subcommands(command))


def help_paragraphs(name: str, command: click.Command) -> Iterator[str]:
    """Yield a command's usage line and its help text."""
    context = click.Context(command)
    arguments = [each.make_metavar(context) for each in command.params if isinstance(each, click.Argument)]
    yield f"`{' '.join(['trainshed', name, *arguments])}`"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        if paragraph.startswith("\b\n"):  # click's mark for lines that keep their layout.
            examples = textwrap.dedent(paragraph.removeprefix("\b\n"))
            yield f"```text\n{examples}\n```"
        else:
            yield paragraph


def flag_row(option: click.Option) -> Row:
    """Return how an option is written, and its help text."""
    written = ", ".join([*option.opts, *option.secondary_opts])
    if option.metavar:
        written += f" {option.metavar}"
    elif isinstance(option.type, click.Choice):
        written += " " + "|".join(option.type.choices)
    elif not option.is_flag:
        written += " " + option.type.name.upper()
    meaning = option.help or ""
    if option.show_default:
        meaning += f" [default: {option.default}]"
    if option.required:
        meaning += " [required]"
    return f"`{written}`", meaning


def flag_paragraphs(flags: list[Row], earlier_flags: Mapping[str, list[Row]]) -> Iterator[str]:
    """Yield the table of a command's flags. Those that an earlier command explains are only named."""
    other = max(earlier_flags, key=lambda name: len(set(flags) & set(earlier_flags[name])), default="")
    shared = [flag for flag in flags if flag in earlier_flags.get(other, ())]
    if len(shared) < MANY_FLAGS:
        shared = []
    own = [flag for flag in flags if flag not in shared]
    if own:
        yield table(("Flag", "Meaning"), own)
    if shared:
        names = [re.findall(r"--[\w-]+", written)[0] for written, _ in shared]
        yield f"It takes these flags of [`{other}`](#{other}): {code_list(names)}."


def settings_table(record: type[msgspec.Struct]) -> Iterator[str]:
    """Yield the table of a record's fields, each with its default and the docstring under it."""
    docstrings = field_docstrings(record)
    rows = []
    for field in sorted(msgspec.structs.fields(record), key=lambda field: field.name):
        if field.name not in docstrings:
            sys.exit(f"The setting {field.name} needs a docstring under it, in model/settings/config.py.")
        rows.append((f"`{field.name}`", default_of(field), docstrings[field.name]))
    yield table(("Setting", "Default", "Meaning"), rows)


def field_docstrings(record: type) -> dict[str, str]:
    """Return the string that stands under each field of a class. Python keeps them only in the source."""
    definition = ast.parse(inspect.getsource(record)).body[0]
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): ast.literal_eval(following.value)
        for field, following in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr)
    }


def default_of(field: msgspec.structs.FieldInfo) -> str:
    if field.required:
        return "Required"
    if field.default_factory is not msgspec.NODEFAULT or msgspec.to_builtins(field.default) in (None, (), {}):
        return "Unset"
    return f"`{json.dumps(field.default)}`"


def served_operations() -> dict[str, dict[str, Access]]:
    """Return each AWS service's operations with their access classes, by the service's name in boto3."""
    # The tables belong to a service. This one is never started.
    with tempfile.TemporaryDirectory() as folder:
        service = Service(Home(Path(folder)), "http://127.0.0.1:0", Listening(), outer_port=None)
        service.store.database.close()
    apis = Apis(service)
    return {
        "sagemaker": {name: each.access for name, each in apis.sagemaker.operations.items()},
        "sagemaker-runtime": {name: runtime_api.ACCESS for name, _ in apis.runtime.operations.values()},
        "sagemaker-metrics": {name: each.access for name, each in apis.sagemaker.metrics_operations.items()},
        "s3": {
            route.name: s3.access_of(method) for (method, _), routes in s3.ROUTES.items() for route in routes
        },
        "logs": access_classes(apis.logs.operations),
        "cloudwatch": access_classes(apis.metrics.operations),
        "application-autoscaling": access_classes(apis.auto_scaling.operations),
        "sts": access_classes(apis.sts.operations),
        "iam": access_classes(iam.OPERATIONS),
    }


def access_classes(operations: Mapping[str, tuple[Access, Any]]) -> dict[str, Access]:
    return {name: access for name, (access, _) in operations.items()}


def operations_table() -> Iterator[str]:
    rows = []
    for service, operations in served_operations().items():
        for access in Access:
            names = sorted(name for name in operations if operations[name] is access)
            if names:
                rows.append((f"`{service}`", code_list(names), ALLOWED_KEYS[access]))
    yield table(("Service", "Operations", "Keys that may call them"), rows)


def field_sections() -> Iterator[str]:
    """Yield, for each request, a table of the fields that are refused or have no effect."""
    processing_advice = {path: advice for path, (_, advice) in processing_fields.REFUSED_FIELDS.items()}
    yield from field_section(
        "CreateTrainingJob", training_fields.REFUSED_FIELDS, training_fields.STORED_FIELDS
    )
    yield from field_section("CreateProcessingJob", processing_advice, processing_fields.STORED_FIELDS)
    yield from field_section("CreateTransformJob", {}, transform_fields.STORED_FIELDS)
    yield from field_section(
        "CreateModel", {}, model_fields.STORED_FIELDS, model_fields.STORED_CONTAINER_FIELDS
    )
    yield from field_section(
        "CreateModelPackage", {}, package_fields.STORED_FIELDS, package_fields.STORED_CONTAINER_FIELDS
    )
    yield from field_section(
        "CreateEndpointConfig", endpoint_fields.REFUSED_FIELDS, endpoint_fields.STORED_FIELDS
    )


def field_section(
    operation: str,
    refused: Mapping[str, str],
    stored: Mapping[str, str],
    stored_in_containers: Mapping[str, str] | None = None,
) -> Iterator[str]:
    """Yield a request's heading and table. The mappings lead from a field's dotted path to the advice or reason."""
    rows = [(f"`{path}`", f"Refused. {advice}") for path, advice in sorted(refused.items())]
    rows += [(f"`{path}`", f"No effect: {reason}.") for path, reason in sorted(stored.items())]
    for path, reason in sorted((stored_in_containers or {}).items()):
        rows.append((f"A container's `{path}`", f"No effect: {reason}."))
    yield f"### {operation}"
    yield table(("Field", "What happens"), rows)


# Each function yields the paragraphs of one generated part.
PARTS: dict[str, Callable[[], Iterator[str]]] = {
    "commands": command_sections,
    "settings": lambda: settings_table(config.Config),
    "images": lambda: settings_table(config.ImageMapping),
    "lambda_functions": lambda: settings_table(config.LambdaFunction),
    "key_limits": lambda: settings_table(config.KeyLimit),
    "operations": operations_table,
    "fields": field_sections,
}


def regenerated(part: re.Match[str]) -> str:
    name = part[1]
    return "\n\n".join([f"<!-- generated: {name} -->", *PARTS[name](), "<!-- end -->"])


def main(arguments: Sequence[str]) -> None:
    for page in sorted(REFERENCE.glob("*.md")):
        old = page.read_text()
        new = GENERATED_PART.sub(regenerated, old)
        if new == old:
            continue
        if "--check" in arguments:
            sys.exit(f"docs/reference/{page.name} is out of date. Run `make docs`.")
        page.write_text(new)


if __name__ == "__main__":
    main(sys.argv[1:])
