"""ModelTrainer's opening lines are hidden, and the script's own are shown as they come."""

import pytest

from trainshed.shim.waiting.set_up_lines import SetUpFilter


@pytest.mark.parametrize("last_line", ["++ set +x", "Running Basic Script driver", "Running Torchrun Driver"])
def test_the_scripts_first_line_is_not_held_back(last_line):
    log = SetUpFilter("job")

    assert log.lines_to_show("Starting training script") == []
    assert log.lines_to_show("SM_NUM_GPUS=0") == []
    assert log.lines_to_show(last_line) == [
        "[trainshed] `trainshed logs job` also has 3 lines of the SDK's set-up."
    ]
    assert log.lines_to_show("epoch 1") == ["epoch 1"]
