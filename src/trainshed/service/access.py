"""The access classes. Each operation has one, which says what kinds of key may call it."""

import enum


class Access(enum.Enum):
    """What an operation does, as far as rights are concerned."""

    ANY_KEY = enum.auto()  # A read that running jobs need too.
    READ = enum.auto()  # Any key but a job's.
    WRITE_OBJECTS = enum.auto()  # Any key but a read-only one.
    TRACK = enum.auto()  # The same keys. It records a run of an experiment, which jobs do too.
    WRITE = enum.auto()  # A member's key or the owner's.
    OWNER = enum.auto()  # It reaches the machine or other keys, so no setting gives it away.
