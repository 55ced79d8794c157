"""The flags with which `why` and `rerun` read a job from SageMaker itself."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import click

from trainshed.cli.common.decorators import with_flags


def aws_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the four flags to a command. It gets one argument for them, `aws`: the account, or None without --aws."""

    @functools.wraps(command)
    def with_account(
        *args: Any, aws: bool, profile: str | None, region: str | None, requester_pays: bool, **values: Any
    ) -> Any:
        if not aws:
            if profile or region or requester_pays:
                raise click.UsageError("--profile, --region and --requester-pays need --aws.")
            return command(*args, aws=None, **values)
        _leave_the_shim()
        from trainshed.client.aws.account import Aws

        return command(*args, aws=Aws(profile, region, requester_pays=requester_pays), **values)

    flags = [
        click.option("--aws", is_flag=True, help="The job is on SageMaker itself. Nothing there is changed."),
        click.option("--profile", metavar="NAME", help="The AWS profile, for --aws."),
        click.option("--region", metavar="NAME", help="The AWS region, for --aws. [default: the profile's]"),
        click.option(
            "--requester-pays",
            is_flag=True,
            help="For --aws: agree to pay for reading requester-pays buckets.",
        ),
    ]
    return with_flags(with_account, flags)


def _leave_the_shim() -> None:
    """Start this process again with the user's own variables, if `trainshed env` has pointed it away from AWS."""
    from trainshed.shim.settings import SETTINGS_VARIABLE, original_variables

    if SETTINGS_VARIABLE in os.environ:
        os.execve(sys.executable, sys.orig_argv, original_variables(os.environ))
