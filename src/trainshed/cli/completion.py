"""`trainshed completion`, and the job names and files that a shell offers when Tab is pressed."""

from functools import partial

import click
from click.shell_completion import CompletionItem, get_completion_class

from trainshed.model.errors import TrainshedError

_NAMES_OFFERED = 100


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script with which a shell completes commands, flags and the names of jobs.

    \b
      eval "$(trainshed completion bash)"    in ~/.bashrc
      eval "$(trainshed completion zsh)"     in ~/.zshrc
      trainshed completion fish | source     in ~/.config/fish/config.fish
    """
    completer_class = get_completion_class(shell)
    assert completer_class is not None
    root = click.get_current_context().find_root().command
    completer = completer_class(root, ctx_args={}, prog_name="trainshed", complete_var="_TRAINSHED_COMPLETE")
    click.echo(completer.source())


def offer_values(command: click.Command) -> None:
    """Make the command's parameters complete with jobs or files, by their placeholders, such as JOB or DIR."""
    for parameter in command.params:
        is_argument = isinstance(parameter, click.Argument)
        placeholder = parameter.metavar or ("FILE" if is_argument else "")
        jobs = "JOB" in placeholder
        files = any(part in placeholder for part in ("FILE", "PATH", "DIR", "SCRIPT"))
        if (jobs or files) and parameter.type in (click.STRING, click.UNPROCESSED):
            parameter.shell_complete = partial(_complete, jobs=jobs, files=files)  # type: ignore[method-assign]


def _complete(_: click.Context, typed: str, *, jobs: bool, files: bool) -> list[CompletionItem]:
    names = [name for name in ("last", *_job_names(typed)) if name.startswith(typed)] if jobs else []
    # Names and files are never offered together, since bash drops the other offers when it is asked for files.
    if files and not names:
        return [CompletionItem(typed, type="file")]
    return [CompletionItem(name) for name in names]


def _job_names(typed: str) -> list[str]:
    """Return the names of the newest jobs that contain the typed text, which may start with `KIND/`.

    There are none if the service is down, since a key press must not start it.
    """
    from trainshed.client.jobs.listing import list_jobs
    from trainshed.client.service.connection import Connection

    kind, _, name = typed.rpartition("/")
    try:
        jobs = list_jobs(Connection.open(start=False), {"kind": kind, "contains": name}, _NAMES_OFFERED)
    except TrainshedError:
        return []
    if kind:
        return [f"{kind}/{job['name']}" for job in jobs]
    return list(dict.fromkeys(job["name"] for job in jobs))
