"""Staging a file never harms the object that it comes from."""

import pytest

from trainshed.agent.transfer.base import link_or_copy


@pytest.mark.parametrize("may_share", [True, False])
def test_a_target_that_is_already_a_link_to_the_object_is_not_written_through(tmp_path, may_share):
    stored, target = tmp_path / "stored", tmp_path / "target"
    stored.write_text("weights")
    target.hardlink_to(stored)

    link_or_copy(str(stored), target, may_share)

    assert (stored.read_text(), target.read_text()) == ("weights", "weights")
