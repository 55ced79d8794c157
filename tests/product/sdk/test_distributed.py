import os
from pathlib import Path

import pytest

from support.components import program, python_of


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("sdk", "checks"),
    [
        ("sdk-v3", "trainer_torchrun trainer_mpi"),
        ("sdk-v2", "remote_torchrun remote_mpirun"),
        full("sdk-v3", "trainers_on_one_host_do_not_clash sigterm_reaches_a_trainers_ranks"),
        full("sdk-v3", "remote_mpirun remote_spark_without_pyspark"),
        full("sdk-v2", "remote_torchruns_on_one_host_do_not_clash"),
        full("heavy", "remote_spark"),
    ],
)
def test_the_sdks_launchers(launch, sdk, checks):
    program("java" if sdk == "heavy" else "mpirun")
    config = Path(os.environ["TRAINSHED_HOME"], "config.toml")
    mapping = f'[[images]]\npattern = "*pytorch*"\ninterpreter = "{python_of("sdk-v2")}"\n'
    config.write_text(f'outbound = "proxy"\n{config.read_text()}{mapping}')

    launch(sdk, "distributed.py", *(f"check_{name}" for name in checks.split()))
