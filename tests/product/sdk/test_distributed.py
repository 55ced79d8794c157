"""The SDKs' own ways to start a job on several hosts."""

import pytest

from support.components import program
from support.sdk.launchers import Launcher


class Distributed(Launcher):
    def prepare(self, offline):
        program("java" if self.sdk == "heavy" else "mpirun")
        offline.config.write_text('outbound = "proxy"\n' + offline.config.read_text())
        offline.map_image("*pytorch*", "sdk-v2")


V2 = Distributed("distributed.py", "sdk-v2")
V3 = Distributed("distributed.py", "sdk-v3")
WITH_SPARK = Distributed("distributed.py", "heavy")
FULL = [pytest.mark.full]


@pytest.mark.parametrize(
    "check",
    [
        *V3.checks("check_trainer_torchrun", "check_trainer_mpi"),
        *V3.checks(
            "check_trainers_on_one_host_do_not_clash",
            "check_sigterm_reaches_a_trainers_ranks",
            "check_remote_mpirun",
            "check_remote_spark_without_pyspark",
            marks=FULL,
        ),
        *V2.checks(
            "check_remote_torchrun",
            "check_remote_mpirun",
            "check_remote_torchruns_on_one_host_do_not_clash",
            marks=FULL,
        ),
        *WITH_SPARK.checks("check_remote_spark", marks=FULL),
    ],
)
def test_distributed(run_check, check):
    run_check(check)
