"""Pins the public surface. A released line of surface.txt may gain optional parameters, and never goes.

`PYTHONPATH=tests python tests/promises/test_surface.py` writes the file anew.
"""

import inspect
from pathlib import Path

import click

import trainshed
from support.apis import idle_apis
from trainshed.cli.main import cli
from trainshed.client.function.executor import RemoteFuture
from trainshed.client.function.settings import RemoteArguments
from trainshed.model.settings.config import Config, ImageMapping
from trainshed.model.settings.listening import Listening

PINNED = Path(__file__).with_name("surface.txt")


def signature(function):
    found = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def python_api():
    for name, thing in {
        **{n: getattr(trainshed, n) for n in trainshed.__all__},
        "RemoteFuture": RemoteFuture,
    }.items():
        if not inspect.isclass(thing):
            yield f"python {name}{signature(thing)}"
            continue
        is_made_by_users = name not in ("Job", "RemoteFuture")
        yield f"python {name}{signature(thing) * is_made_by_users}: {', '.join(b.__name__ for b in thing.__bases__)}"
        for member in (member for member in vars(thing) if not member.startswith("_")):
            value = getattr(thing, member)
            yield f"python {name}.{member}{signature(value) if callable(value) else ''}"
    yield from (f"python remote argument {name}" for name in RemoteArguments.__annotations__)


def commands(command, words):
    context = click.Context(command)
    yield " ".join(
        [*words, *(p.make_metavar(context) for p in command.params if isinstance(p, click.Argument))]
    )
    for option in (each for each in command.params if isinstance(each, click.Option)):
        choices = f" {'|'.join(option.type.choices)}" if isinstance(option.type, click.Choice) else " VALUE"
        for flag in (*option.opts, *option.secondary_opts):
            yield f"{' '.join(words)} {flag}{choices * (not option.is_flag)}"
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(context, name), [*words, name])


def aws_operations(apis):
    """Each operation of the JSON protocol with its access class. Those of S3, STS and IAM have their own tests."""
    for name, operation in apis.sagemaker.operations.items():
        yield f"operation sagemaker:{name} {operation.access.name}"
    tables = {
        "logs": apis.logs.operations,
        "monitoring": apis.metrics.operations,
        "application-autoscaling": apis.auto_scaling.operations,
    }
    for service, table in tables.items():
        for name, (access, _) in table.items():
            yield f"operation {service}:{name} {access.name}"


def surface():
    with idle_apis() as apis:
        served = [*(f"route {route}" for route in apis.own.routes), *aws_operations(apis)]
    settings = {"": Config, "images.": ImageMapping, "serve.": Listening}
    return sorted(
        [
            *python_api(),
            *commands(cli, ["trainshed"]),
            *served,
            *(
                f"setting {table}{name}"
                for table, shape in settings.items()
                for name in shape.__struct_fields__
            ),
        ]
    )


def test_the_surface_changes_only_on_purpose():
    assert surface() == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join([*surface(), ""]))
