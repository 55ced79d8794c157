import json

import click
import msgspec
import pytest
from click.testing import CliRunner

from trainshed.cli.common.job_flags import option_flags
from trainshed.model.jobs.spec import Fault, Options


@click.command()
@option_flags
def command(options):
    click.echo(json.dumps(options))


def options_for(words):
    return msgspec.json.decode(CliRunner().invoke(command, words).output, type=Options)


def test_no_flags_give_no_options():
    assert CliRunner().invoke(command).output == "{}\n"


def test_mixed_faults_keep_the_order_they_were_typed_in():
    words = "--lose-host-after 2m --interrupt-at-log=a --strict --interrupt-after 0 --lose-host-at-log b"

    assert options_for(words).faults == (
        Fault(kind="lose-host", after_s=120),
        Fault(kind="interrupt", at_log="a"),
        Fault(kind="interrupt", after_s=0),
        Fault(kind="lose-host", at_log="b"),
    )


def test_switches_and_retry_rules_become_options():
    words = "--strict --warm --split-arguments --retry-on-exit-code 3 --retry-on-exit-code 4 --retry-on-log x"

    assert options_for(words) == Options(
        strict=True, warm=True, split_arguments=True, retry_exit_codes=(3, 4), retry_log_patterns=("x",)
    )


@pytest.mark.parametrize(
    "word",
    [
        "--interrupt-after=-1",
        "--interrupt-after=nan",
        "--lose-host-after=soon",
        "--lose-host-after=",
        "--retry-on-log=(",
        "--retry-on-exit-code=0",
    ],
)
def test_a_bad_value_names_its_flag(word):
    result = CliRunner().invoke(command, [word])

    assert result.exit_code == 2
    assert word.partition("=")[0] in result.output
