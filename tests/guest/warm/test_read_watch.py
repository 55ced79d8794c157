"""Which reads of the environment a fork server records."""

import os

from trainshed.guest.warm.read_watch import ReadWatch


def test_look_ups_by_name_are_recorded_and_copies_are_not(monkeypatch):
    monkeypatch.setenv("LOOKED_UP", "1")
    names = set()

    with ReadWatch(names):
        copies = [dict(os.environ), {**os.environ}, dict(os.environ.items()), os.environ.copy()]
        value = os.environ["LOOKED_UP"]
        os.getenv("NOT_SET_ANYWHERE")
    os.getenv("AFTERWARDS")

    assert names == {"LOOKED_UP", "NOT_SET_ANYWHERE"}
    assert [copy["LOOKED_UP"] for copy in copies] == [value] * 4
