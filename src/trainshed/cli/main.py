"""The `trainshed` command: finds a subcommand, loads only that one, and turns errors into exit codes."""

import errno
import importlib
import io
import os
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from trainshed.client.display.terminal import plain
from trainshed.model.errors import TrainshedError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

EXIT_JOB_FAILED = 1
EXIT_BAD_USE = 2
EXIT_TIMED_OUT = 124  # As timeout(1) does.
# A shell's codes for SIGINT and SIGPIPE, so that neither is taken for a failed job.
EXIT_INTERRUPTED = 130
EXIT_PIPE_CLOSED = 141


class Subcommand(NamedTuple):
    """Where a command is listed in the help, and where its code is."""

    section: str
    module: str  # Under trainshed.cli. It has a function with the command's name.
    summary: str


COMMANDS = {
    "run": Subcommand(
        "Start jobs", "submit.run", "Run a SageMaker launcher, unchanged, against this machine"
    ),
    "train": Subcommand("Start jobs", "submit.train", "Submit a training script without the SDK"),
    "process": Subcommand("Start jobs", "submit.process", "Submit a processing script without the SDK"),
    "check": Subcommand(
        "Start jobs", "submit.check", "Find what would make a script fail, without running it"
    ),
    "rerun": Subcommand(
        "Start jobs", "submit.rerun", "Run a job again, with or without changes; also one from AWS"
    ),
    "tune": Subcommand("Start jobs", "tuning.tune", "Search for a script's best hyperparameters"),
    "pipelines": Subcommand(
        "Start jobs", "pipelines.command", "List pipelines, or start, follow or stop an execution"
    ),
    "env": Subcommand("Start jobs", "submit.env", "Print the variables that point a shell at the service"),
    "ls": Subcommand("Look at jobs", "jobs.ls", "List jobs, newest first"),
    "show": Subcommand("Look at jobs", "jobs.show", "Show a job's timeline, resources, notices and results"),
    "logs": Subcommand("Look at jobs", "jobs.logs", "Print or follow a job's log"),
    "why": Subcommand(
        "Look at jobs", "why.command", "Explain why a job or an endpoint failed, or read any log"
    ),
    "shell": Subcommand(
        "Look at jobs", "jobs.shell", "Open a shell in a running job, or in a finished one's sandbox"
    ),
    "stacks": Subcommand("Look at jobs", "jobs.shell", "Show where a running job's Python processes are"),
    "debug": Subcommand(
        "Look at jobs", "jobs.debug", "Open pdb's prompt in a job that has stopped at breakpoint()"
    ),
    "console": Subcommand(
        "Look at jobs", "service.console", "Open the web console: curves, logs, comparisons"
    ),
    "metrics": Subcommand("Look at jobs", "jobs.metrics", "Export jobs' metrics as CSV or JSON"),
    "compare": Subcommand(
        "Look at jobs", "jobs.compare", "Show jobs side by side, and rank them by a metric"
    ),
    "tunings": Subcommand(
        "Look at jobs", "tuning.tunings", "List tuning jobs, or show, follow, stop or delete one"
    ),
    "get": Subcommand("Look at jobs", "jobs.get", "Download and unpack a job's model and output"),
    "wait": Subcommand("Control jobs", "jobs.control", "Wait for jobs to end"),
    "stop": Subcommand("Control jobs", "jobs.control", "Stop jobs"),
    "rm": Subcommand("Control jobs", "jobs.control", "Delete finished jobs"),
    "inject": Subcommand("Control jobs", "jobs.control", "Rehearse a spot interruption or a lost host"),
    "deploy": Subcommand(
        "Serve models", "serving.deploy", "Serve a job's model, or any model, as an endpoint"
    ),
    "invoke": Subcommand("Serve models", "serving.invoke", "Send a request to an endpoint"),
    "endpoints": Subcommand(
        "Serve models", "serving.endpoints", "List endpoints, or show, follow or delete one"
    ),
    "models": Subcommand("Serve models", "serving.models", "List registered models, or show or approve one"),
    "transform": Subcommand("Serve models", "serving.transform", "Run a model over files, as a batch job"),
    "bucket": Subcommand(
        "Data", "service.bucket", "Serve a folder, or a bucket on AWS or MinIO, as a bucket here"
    ),
    "status": Subcommand("The service", "service.status", "Show the service, its queue, GPUs and disk use"),
    "doctor": Subcommand(
        "The service", "doctor.command", "Check this machine, and say how to fix each problem"
    ),
    "build": Subcommand(
        "The service", "service.build", "Build the environments of images ahead of their jobs"
    ),
    "keys": Subcommand("The service", "service.keys", "Create, list and revoke the keys of a shared service"),
    "gc": Subcommand("The service", "service.gc", "Free the disk space of old logs and caches"),
    "backup": Subcommand("The service", "service.backup", "Copy the home to a folder, while jobs run"),
    "restore": Subcommand("The service", "service.backup", "Fill an empty home from a backup"),
    "serve": Subcommand("The service", "service.serve", "Run the service in the foreground"),
    "shutdown": Subcommand("The service", "service.shutdown", "Stop the service"),
    "purge": Subcommand("The service", "service.purge", "Delete the home, with all of its jobs and data"),
    "completion": Subcommand(
        "Your shell", "completion", "Print the script that completes commands and job names"
    ),
}


class LazyGroup(click.Group):
    """Imports a command only when it is called, and turns its errors into exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"trainshed.cli.{COMMANDS[cmd_name].module}")
        command: click.Command = getattr(module, cmd_name)
        if ctx.resilient_parsing:  # click is completing a word for a shell.
            from trainshed.cli.completion import offer_values

            offer_values(command)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """Offer the commands and flags, without importing any command for its summary."""
        from click.shell_completion import CompletionItem

        names = [name for name in COMMANDS if name.startswith(incomplete)]
        # Not super(), since click.Group would import each command.
        flags = click.Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=COMMANDS[name].summary) for name in names), *flags]

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}.{_suggestion(args[0])}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for section in dict.fromkeys(entry.section for entry in COMMANDS.values()):
            with formatter.section(section):
                names = [name for name, entry in COMMANDS.items() if entry.section == section]
                formatter.write_dl([(name.ljust(width), COMMANDS[name].summary) for name in names])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except TrainshedError as error:
            report(error)
            ctx.exit(EXIT_BAD_USE)
        except KeyboardInterrupt:
            click.echo(err=True)
            ctx.exit(EXIT_INTERRUPTED)
        except OSError as error:
            # If writing to stdout failed, flushing it would fail again as Python exits. So point it at /dev/null.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if error.errno == errno.EPIPE:
                # The reader has left, as `head` does. stderr may be the same pipe.
                os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
                ctx.exit(EXIT_PIPE_CLOSED)
            subject = f"{error.filename}: " if error.filename else ""
            report(TrainshedError(f"{subject}{error.strerror or error}."))
            ctx.exit(EXIT_BAD_USE)


@click.group(
    cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="trainshed", message="trainshed %(version)s")
def cli() -> None:
    """Run SageMaker programs on your own hardware, and learn why when they fail.

    \b
      trainshed run launch.py                            an unchanged SageMaker launcher
      trainshed train train.py --channel train=./data    a script, with no SDK
      trainshed show last                                what happened

    Wherever a command takes a JOB, `last` names your newest one, and KIND/NAME tells apart jobs that share
    a name. Exit codes: 0 done, 1 the job failed, 2 bad use.
    """


def main() -> None:
    """Run the command line. This is the entry point of the `trainshed` program."""
    for stream in (sys.stdout, sys.stderr):
        # A job's text may not fit the terminal's encoding.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    cli(prog_name="trainshed", color=False if os.environ.get("NO_COLOR") else None)


def report(error: TrainshedError) -> None:
    """Print an error and its hint on stderr."""
    click.echo(f"{click.style('Error:', fg='red', bold=True)} {plain(error.message)}", err=True)
    if error.hint:
        click.echo(plain(error.hint), err=True)


def _suggestion(word: str) -> str:
    """Return a sentence to add to the error for an unknown command, or nothing."""
    import difflib

    if word.endswith((".py", ".sh")):
        return " Use `trainshed run` for a SageMaker launcher, or `trainshed train` for a training script."
    synonyms = {"list": "ls", "ps": "ls", "describe": "show", "delete": "rm", "download": "get"}
    close = [synonyms[word]] if word in synonyms else difflib.get_close_matches(word, COMMANDS, n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
