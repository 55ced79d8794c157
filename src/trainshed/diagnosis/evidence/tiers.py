"""Puts the candidates for a failure's cause in order. `ranking.py` blames the one with the lowest `sort_key`.

A clue is a sign of trouble in the log, such as an exception. A candidate is a `Blame`: a clue, with the chain of
exceptions that it is part of. Its `last` is the chain's last exception. The `Aftermath` tells what the job went on to
do after a clue.

A rule is a pattern for one known failure, and users may add their own. The rule that fits a clue gives it a kind, such
as "network", and one of these roles:

- "cause": a specific rule knows it as a cause, as with "No space left on device".
- "general": an error with no specific rule.
- "symptom": an effect, such as "Killed".
- "bystander": it says only that the trouble was elsewhere, as with "Connection closed by peer".
- "stop": a person, a scheduler or a signal ended the job.

A copy is a clue in a report that repeats part of the log, such as SageMaker's FailureReason. The launcher is the
program that submitted the job, whose own errors may be in the same log. A rank is one process of a distributed job.
"""

import enum
from typing import NamedTuple

from trainshed.diagnosis.evidence.aftermath import Aftermath
from trainshed.diagnosis.evidence.chains import Blame, raised_in_launcher
from trainshed.diagnosis.evidence.clues import Clue, LogScan
from trainshed.diagnosis.evidence.survival import (
    may_have_survived,
)

# A FailureReason that starts so is SageMaker's own finding. Any other only repeats a part of the log.
_PLATFORM_REASONS = ("Reason: ClientError", "Reason: CapacityError")
# A line of one of these kinds cannot be why a signal killed the process later.
_KINDS_THAT_SEND_NO_SIGNAL = (
    "network",
    "access_denied",
    "missing_module",
    "data_path",
    "entry_point",
    "storage",
    "install_failed",
)


class Priority(enum.IntEnum):
    """Whether a clue comes before all others, whatever their tiers. The lowest wins."""

    USERS_RULE = 0  # One of the user's own rules fits it, and its tier is SYMPTOM or better.
    ORDINARY = 1


class Tier(enum.IntEnum):
    """How likely a sort of clue is to be what ended the job. The lowest wins."""

    DIRECT = 0  # A traceback, or a line that a rule knows as a cause.
    SECOND_HAND = 1  # The same in a copy, or raised in the launcher after the job's end.
    BARE_EXCEPTION = 2  # An exception with a message, but no traceback and no specific rule.
    SYMPTOM = 3  # A signal, or another effect with an unknown cause.
    SURVIVED = 4  # The job seems to have gone on after it.
    PEER_TIMEOUT = 5  # A wait for another rank, which may have failed long before.
    BYSTANDER = 6  # It says only that the trouble was elsewhere.
    STOP = 7  # A scheduler or a signal ended a job that had not failed by itself.
    LAST_WORDS = 8  # A line that says "error" just before the end, or an exception's name alone.
    LAUNCHER_ERROR = 9  # An exception of the launcher after the job's end, with no specific rule.


class Proof(enum.IntEnum):
    """What shows that a clue was fatal. The lowest wins. It counts only in the three tiers before SYMPTOM."""

    UNCAUGHT = 0  # Its traceback starts at the program's top.
    PLATFORM_REASON = 1  # SageMaker gives it as its own reason for failing the job.
    KNOWN_CAUSE = 2  # A rule knows it as a cause.
    UNKNOWN = 3


class SortKey(NamedTuple):
    """A clue's place in the ranking. The fields are compared in this order, and the lowest wins."""

    priority: Priority
    tier: Tier
    proof: Proof
    lines_from_the_end: int  # 0, except where the later clue should win. See `_lines_from_the_end`.
    at: int  # The index of its line. The earliest wins, since later errors are often its effects.


def sort_key(blame: Blame, scan: LogScan, aftermath: Aftermath) -> SortKey:
    """Return a candidate's place in the ranking."""
    clue = blame.clue
    if clue.role == "cause" and scan.lines[clue.at].text.startswith(_PLATFORM_REASONS):
        tier = Tier.DIRECT
        proof = Proof.PLATFORM_REASON
    else:
        tier = tier_of(blame, scan, aftermath)
        proof = _proof(blame) if tier < Tier.SYMPTOM else Proof.UNKNOWN
    users_rule_decides = clue.fits_users_rule and tier <= Tier.SYMPTOM
    return SortKey(
        priority=Priority.USERS_RULE if users_rule_decides else Priority.ORDINARY,
        tier=tier,
        proof=proof,
        lines_from_the_end=_lines_from_the_end(clue, tier, proof, scan, aftermath),
        at=clue.at,
    )


def tier_of(blame: Blame, scan: LogScan, aftermath: Aftermath) -> Tier:
    """Return the tier of a chain's clue. The first test that fits decides."""
    clue = blame.clue
    is_general = clue.role == "general"
    if clue.role == "bystander":
        return Tier.BYSTANDER
    if clue.role == "stop":
        return Tier.STOP
    if precedes_a_kill(clue, aftermath):
        return Tier.SURVIVED  # The job lived on until something else killed it.
    if is_general and _says_little(clue):
        return Tier.LAST_WORDS
    if clue.role == "symptom":
        return Tier.PEER_TIMEOUT if clue.kind == "distributed_timeout" else Tier.SYMPTOM
    if may_have_survived(blame.last, aftermath):
        # It stays a candidate, since buffered output often lands after the traceback that ended a script.
        return Tier.SURVIVED
    if is_after_the_end(clue, scan) and raised_in_launcher(clue):
        return Tier.LAUNCHER_ERROR if is_general else Tier.SECOND_HAND
    if clue.is_copy:
        return Tier.SECOND_HAND
    if is_general and not clue.frames:
        return Tier.BARE_EXCEPTION
    return Tier.DIRECT


def is_after_the_end(clue: Clue, scan: LogScan) -> bool:
    """Return whether the job's failure had been reported before this clue."""
    return bool(scan.endings) and scan.endings[0] < clue.at


def precedes_a_kill(clue: Clue, aftermath: Aftermath) -> bool:
    """Return whether the clue has no traceback, and its kind cannot explain a fatal signal that came later."""
    if aftermath.killed_at is None or clue.frames or clue.fits_users_rule:
        return False
    return clue.kind in _KINDS_THAT_SEND_NO_SIGNAL and clue.at < aftermath.killed_at


def _says_little(clue: Clue) -> bool:
    """Return whether the clue is no exception, or only an exception's name with no traceback, as in "ValueError"."""
    if not clue.exception:
        return True
    return not clue.frames and " " not in clue.exception


def _proof(blame: Blame) -> Proof:
    if blame.last.uncaught:
        return Proof.UNCAUGHT
    if blame.clue.role == "cause":
        return Proof.KNOWN_CAUSE
    return Proof.UNKNOWN


def _lines_from_the_end(clue: Clue, tier: Tier, proof: Proof, scan: LogScan, aftermath: Aftermath) -> int:
    """Return the distance to the log's end where the later clue should win, and otherwise 0.

    Programs print many errors and go on, so among clues that may have been survived the later one is the likelier.
    """
    is_cause_without_traceback = tier is Tier.DIRECT and proof is Proof.KNOWN_CAUSE and not clue.frames
    if is_cause_without_traceback:
        # Each such clue counts from the last line of its kind. With a full disk in lines 10 and 90, and a network
        # error in line 50, the two lines about the disk tie for the lead. `SortKey.at` then chooses line 10.
        return len(scan.lines) - aftermath.last_of_kind.get(clue.kind, 0)
    if tier is Tier.SURVIVED:
        return len(scan.lines) - clue.at
    return 0
