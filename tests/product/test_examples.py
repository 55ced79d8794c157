"""The examples that need no SDK."""

import io
import zipfile

import pytest

from support.components import ROOT, python_of
from support.shed import BUCKET, endings, unique


@pytest.mark.full
def test_the_pytorch_example_interrupted_three_times_ends_with_the_same_weights(shed):
    def train(faults):
        return shed.submit(
            (ROOT / "examples" / "pytorch" / "train.py").read_text(),
            options={"interpreter": python_of("sdk-v2"), "faults": faults, "warm": True},
            CheckpointConfig={"S3Uri": f"s3://{BUCKET}/{unique()}"},
            HyperParameters={"pause": "0.2"},
        )

    def weights(name):
        with zipfile.ZipFile(io.BytesIO(shed.artifact(name)["model.pt"])) as saved:
            return [saved.read(member) for member in saved.namelist() if "/data/" in member]

    steady = train([])
    assert endings(shed.wait(steady)) == ["succeeded"]
    interrupted = train([{"kind": "interrupt", "at_log": "loss="}] * 3)

    assert endings(shed.wait(interrupted)) == ["interrupted"] * 3 + ["succeeded"]
    assert sum(line.startswith("resuming") for line in shed.printed(interrupted)) == 3
    assert len(weights(steady)) == 4
    assert weights(interrupted) == weights(steady)
