"""`trainshed keys`: gives other people and machines keys of their own."""

import click

from trainshed.cli.common import output
from trainshed.client.service.connection import Connection
from trainshed.model.account import OWNER_NAME

_ROUTE = "/_trainshed/keys"


@click.group(invoke_without_command=True)
@output.json_flag
@click.pass_context
def keys(context: click.Context, as_json: bool) -> None:
    """Create, list and revoke the keys with which others use this service. Alone, it lists them.

    A key that may submit jobs can run any code as the user that the service runs as.

    \b
      trainshed keys create laptop
      trainshed keys create dashboard --read-only
      trainshed keys revoke laptop
    """
    if context.invoked_subcommand is None:
        context.invoke(ls, as_json=as_json)


@keys.command(short_help="Make a key, and print it once")
@click.argument("name")
@click.option("--read-only", is_flag=True, help="It may read jobs, logs and objects, and change nothing.")
@output.json_flag
def create(name: str, read_only: bool, as_json: bool) -> None:
    """Make a key, and print the variables that its holder needs. The secret is not shown again."""
    connection = Connection.open()
    made = connection.call_api("POST", _ROUTE, {"name": name, "read_only": int(read_only)})
    # The answer's `url` is the address for other machines, if the service has one.
    url = made["url"] or connection.endpoint
    key = f"{made['access_key_id']}:{made['secret']}"
    if as_json:
        output.print_json({**made, "url": url, "key": key})
        return
    click.echo(f"export TRAINSHED_URL={url}\nexport TRAINSHED_KEY={key}")
    output.note(f"That is the {made['kind']} key {name}. It is not shown again.")
    if made["ca_file"]:
        output.note(f"Its holder also needs a copy of {made['ca_file']}, named in AWS_CA_BUNDLE.")
    elif not made["url"]:
        output.note("Only this machine can reach that address. `trainshed serve --host` serves others.")


@keys.command(short_help="List the keys, without their secrets")
@output.json_flag
def ls(as_json: bool) -> None:
    """List the keys, oldest first. Those of running jobs are left out."""
    found = Connection.open().call_api("GET", _ROUTE)["keys"]
    if as_json:
        output.print_json(found)
        return
    rows = [[k["name"], k["kind"], k["access_key_id"], output.format_time(k["created_at"])] for k in found]
    output.print_lines(output.table_with_titles(("NAME", "KIND", "ID", "CREATED"), rows))


# `keys list` is another name for `keys ls`.
keys.add_command(click.Command("list", callback=ls.callback, params=ls.params, help=ls.help, hidden=True))


@keys.command(short_help="End a key at once")
@click.argument("name")
@output.json_flag
def revoke(name: str, as_json: bool) -> None:
    """End a key, with its console sessions and presigned URLs. Its jobs and endpoints go on.

    Its tuning jobs start no more trials. Revoking `owner` replaces that key's secret.
    """
    answer = Connection.open().call_api("DELETE", _ROUTE, {"name": name})
    if as_json:
        output.print_json(answer)
    elif name == OWNER_NAME:
        click.echo("The owner's key has a new secret. Shells that ran `trainshed env` must run it again.")
    else:
        click.echo(f"Revoked {name}.")
        for tuning in answer["unfinished_tunings"]:
            click.echo(
                f"Its tuning job starts no more trials. To stop those that run: trainshed tunings --stop {tuning}"
            )
        for endpoint in answer["endpoints"]:
            click.echo(f"Its endpoint serves on. To delete it: trainshed endpoints {endpoint} --delete")
        if answer["unfinished_jobs"]:
            click.echo(f"Its jobs go on: trainshed stop {' '.join(answer['unfinished_jobs'])}")
