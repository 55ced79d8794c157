"""Chooses, among a log's clues, the one that ended the job. docs/design/diagnosis-ranking.md explains how.

The clues are grouped into chains of exceptions, and each chain puts one forward. Those that the
job plainly survived are ruled out, and the lowest `Rank` among the rest wins. It may still give
way to a clue that explains it.
"""

import bisect
import enum
import re
from typing import NamedTuple

from trainshed.diagnosis.evidence.aftermath import Aftermath
from trainshed.diagnosis.evidence.clues import Clue, LogScan
from trainshed.diagnosis.evidence.tracebacks import users_frame

_LINES_BEFORE_THE_END = 8
_MAX_SUPPORT = 2
_MAX_EXPLANATION_DEPTH = 2
_WORDING_LENGTH = 40
# What a package's own build may raise while pip installs it.
_KINDS_INSIDE_A_BUILD = ("model_code", "missing_module", "version_clash", "data_path", "hardware_mismatch")
_SDK_FRAME = re.compile(r"[/\\]sagemaker[/\\](?!remote_function)|^In ?\[|^<ipython")
# SageMaker's own findings, where other reasons only repeat a part of the log.
_PLATFORM_REASONS = ("Reason: ClientError", "Reason: CapacityError")
_BLAMELESS = ("wrapper", "ending")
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
_CLEAN_UP = re.compile(
    r"rmtree|_delete_tree|clean_?up|tear_?down|__exit__|destroy_process_group|os\.(?:remove|unlink|rmdir)\("
)
_REPORTING = re.compile(r"^raise\b|print|log|write|open\(|close\(|\b(?:e|ex|exc|err|error)\b")
_OFTEN_EXPECTED = re.compile(r"(?:ModuleNotFound|Import|FileNotFound)Error")


class Tier(enum.IntEnum):
    """How likely a sort of clue is to be what ended the job. The lowest wins."""

    DIRECT = 0  # A traceback, or a line that a rule knows as a cause.
    SECOND_HAND = 1  # The same in a FailureReason, or in the launcher after the job's end.
    BARE_EXCEPTION = 2  # An exception with a message, but no traceback and no close rule.
    SYMPTOM = 3  # A signal, or another effect with an unknown cause.
    SURVIVED = 4  # The job seems to have gone on after it.
    PEER_TIMEOUT = 5  # A wait for another rank, which may have failed long before.
    BYSTANDER = 6  # It says only that the trouble was elsewhere.
    LAST_WORDS = 7  # A line that says "error" just before the end, or an exception's name alone.
    LAUNCHER_ERROR = 8  # An exception of the submitting program after the job's end, with no close rule.


class Certainty(enum.IntEnum):
    """How sure we are that a clue was fatal. It orders the clues within each tier above SYMPTOM."""

    UNCAUGHT = 0
    PLATFORM_REASON = 1
    KNOWN_CAUSE = 2
    UNKNOWN = 3


class Rank(NamedTuple):
    """A clue's sort key. The fields are compared in this order, and the lowest wins."""

    lacks_users_rule: bool  # A user's rule wins, but only down to the tier SYMPTOM.
    tier: Tier
    certainty: Certainty
    # For a known cause with no traceback, the distance from the log's end to the last clue of its kind.
    # Programs complain of much and go on, so the kind that came last wins. It is 0 for other clues.
    lines_from_the_end: int
    at: int  # The earliest wins, since later errors are often its effects.


class Blame(NamedTuple):
    """The clue that ended the job, and those that belong with it."""

    clue: Clue
    # Other clues that the reader needs to see: the rest of a chain, or the error that this one led to.
    related: list[Clue]
    # Every exception of the chain, the first one first.
    chain: list[Clue]


def find_blame(scan: LogScan, *, failed: bool) -> Blame | None:
    """Return what ended the job, or None. `failed` says that the job is known to have failed."""
    aftermath = Aftermath(scan, failed=failed)
    originals = {_wording(clue) for clue in scan.clues if not clue.copy}
    candidates = []
    for chain in _chains(scan.clues):
        blame = _blame_in_chain(_without_side_errors(chain))
        if blame is None or (blame.clue.copy and _wording(blame.clue) in originals):
            continue
        if not _is_ruled_out(blame, scan, aftermath):
            candidates.append(blame)
    if not candidates:
        return None
    blame = min(candidates, key=lambda candidate: _rank(candidate, scan, aftermath))
    unresolved = [clue for clue in scan.clues if not aftermath.work_went_on(clue)]
    for _ in range(_MAX_EXPLANATION_DEPTH):
        blame = _explanation_of(blame, unresolved) or blame
    return blame._replace(related=blame.related + _supporting_clues(blame, unresolved))


def raised_in_launcher(clue: Clue) -> bool:
    """Return whether the exception came from the program that submitted the job, and not from the job."""
    return any(_SDK_FRAME.search(frame.file) for frame in clue.frames)


def raised_in_job(clue: Clue) -> bool:
    return any("/opt/ml/" in frame.file for frame in clue.frames)


def _chains(clues: list[Clue]) -> list[list[Clue]]:
    """Group the clues so that an exception follows the one that was being handled when it was raised."""
    chains: dict[Clue, list[Clue]] = {}
    for clue in clues:
        # Each chain is kept under its latest clue.
        chain = chains.pop(clue.earlier, []) if clue.earlier else []
        chain.append(clue)
        chains[clue] = chain
    return list(chains.values())


def _without_side_errors(chain: list[Clue]) -> list[Clue]:
    """Drop a clean-up that failed after the error, or an error that only led the script to its fallback."""
    first = chain[0]
    last = chain[-1]
    frame = users_frame(last.frames)
    if first is last or not frame:
        return chain
    # A handler that breaks while it saves what it can has not found the crash's cause.
    salvages = first.role == "symptom" and len(chain) == 2 and not frame.source.startswith("raise")
    if (salvages or (_cleans_up(last) and not _cleans_up(first))) and users_frame(first.frames):
        chain[-2].ended_the_script = last.uncaught
        return chain[:-1]
    expected = _OFTEN_EXPECTED.match(first.exception or "") and users_frame(first.frames)
    if expected and last.role in ("cause", "general") and last.kind != first.kind:
        return chain if _REPORTING.search(frame.source or "raise") else chain[1:]
    return chain


def _cleans_up(clue: Clue) -> bool:
    return any(_CLEAN_UP.search(f"{frame.function} {frame.source}") for frame in clue.frames[-3:])


def _blame_in_chain(chain: list[Clue]) -> Blame | None:
    """Choose among one chain's exceptions: a known cause, else the user's own error, else any other."""
    if causes := [clue for clue in chain if clue.role == "cause"]:
        first = next((clue for clue in causes if clue.fits_users_rule), causes[0])
        same_kind = [clue for clue in causes if clue.kind == first.kind]
        return Blame(first, [same_kind[-1]] if len(same_kind) > 1 else [], chain)
    ordinary = [clue for clue in chain if clue.role == "general"]
    # An exception that never left a library is one of its internal details.
    visible = [clue for clue in ordinary if users_frame(clue.frames)]
    others = [clue for clue in chain if clue.role in ("symptom", "bystander")]
    if visible:
        last = visible[-1]
        # A library's `raise` may only pass on a worker's exception.
        deliberate = users_frame(last.frames[-1:]) and last.frames[-1].source.startswith("raise ")
        main = last if deliberate else visible[0]
        return Blame(main, [clue for clue in (ordinary[0], last) if clue is not main], chain)
    if others:
        return Blame(others[0], [], chain)
    if ordinary and not (chain[0].role in _BLAMELESS and raised_in_launcher(ordinary[-1])):
        return Blame(ordinary[-1], [ordinary[0]] if len(ordinary) > 1 else [], chain)
    return None


def _is_ruled_out(blame: Blame, scan: LogScan, aftermath: Aftermath) -> bool:
    """Return whether the job plainly survived the clue, or the clue is no part of the job's failure."""
    clue = blame.clue
    last = blame.chain[-1]
    if clue.calm:
        return True
    # When a peer failed, the other ranks' output may go on after a fatal traceback.
    may_be_fatal = last.uncaught or (clue.frames and aftermath.peer_failed)
    if _seems_survived(last, aftermath) and not may_be_fatal:
        return True
    if clue.role == "general" and clue.at > aftermath.stopped_at and not raised_in_job(clue):
        return True
    in_launcher = raised_in_launcher(clue) or clue.kind == "local_env"
    if _is_after_the_end(clue, scan) and in_launcher and _cleans_up(clue):
        return True
    # A line that says "error" is only worth quoting as the job's last words.
    is_error_line = clue.role == "general" and not clue.exception
    return is_error_line and not _precedes_a_kill(clue, aftermath) and not _is_near_the_end(clue, aftermath)


def _rank(blame: Blame, scan: LogScan, aftermath: Aftermath) -> Rank:
    clue = blame.clue
    if clue.role == "cause" and scan.lines[clue.at].text.startswith(_PLATFORM_REASONS):
        tier = Tier.DIRECT
        certainty = Certainty.PLATFORM_REASON
    else:
        tier = _tier(blame, scan, aftermath)
        certainty = _certainty(blame) if tier < Tier.SYMPTOM else Certainty.UNKNOWN
    lines_from_the_end = 0
    if tier is Tier.DIRECT and certainty is Certainty.KNOWN_CAUSE and not clue.frames:
        lines_from_the_end = len(scan.lines) - aftermath.last_of_kind.get(clue.kind, 0)
    has_users_rule = clue.fits_users_rule and tier <= Tier.SYMPTOM
    return Rank(not has_users_rule, tier, certainty, lines_from_the_end, clue.at)


def _tier(blame: Blame, scan: LogScan, aftermath: Aftermath) -> Tier:
    clue = blame.clue
    last = blame.chain[-1]
    is_general = clue.role == "general"
    if clue.role == "bystander":
        return Tier.BYSTANDER
    if _precedes_a_kill(clue, aftermath):
        return Tier.SURVIVED
    if is_general and (not clue.exception or (not clue.frames and " " not in clue.exception)):
        return Tier.LAST_WORDS
    if clue.role == "symptom":
        return Tier.PEER_TIMEOUT if clue.kind == "distributed_timeout" else Tier.SYMPTOM
    if _seems_survived(last, aftermath) or aftermath.outlived(last):
        # It is not ruled out, since buffered output often lands after the traceback that ended a script.
        return Tier.SURVIVED
    if _is_after_the_end(clue, scan) and raised_in_launcher(clue):
        return Tier.LAUNCHER_ERROR if is_general else Tier.SECOND_HAND
    if clue.copy:
        return Tier.SECOND_HAND
    if is_general and not clue.frames:
        return Tier.BARE_EXCEPTION
    return Tier.DIRECT


def _certainty(blame: Blame) -> Certainty:
    if blame.chain[-1].uncaught:
        return Certainty.UNCAUGHT
    if blame.clue.role == "cause":
        return Certainty.KNOWN_CAUSE
    return Certainty.UNKNOWN


def _seems_survived(clue: Clue, aftermath: Aftermath) -> bool:
    return clue.handled or aftermath.work_went_on(clue)


def _is_after_the_end(clue: Clue, scan: LogScan) -> bool:
    return bool(scan.endings) and scan.endings[0] < clue.at


def _is_near_the_end(clue: Clue, aftermath: Aftermath) -> bool:
    """Return whether a report of the job's failure follows within a few lines."""
    reports = aftermath.failure_reports
    following = bisect.bisect_left(reports, clue.at)
    return following < len(reports) and reports[following] - clue.at <= _LINES_BEFORE_THE_END


def _precedes_a_kill(clue: Clue, aftermath: Aftermath) -> bool:
    """Return whether this is a mere line, of a kind that cannot explain the fatal signal that came later."""
    if aftermath.killed_at is None or clue.frames or clue.fits_users_rule:
        return False
    return clue.kind in _KINDS_THAT_SEND_NO_SIGNAL and clue.at < aftermath.killed_at


def _explanation_of(blame: Blame, unresolved: list[Clue]) -> Blame | None:
    """Return the clue that explains the blamed one, as a dead network explains a failed install.

    `unresolved` are the clues after which the job did not go on working.
    """
    blamed = blame.clue
    if blamed.fits_users_rule:
        return None
    found = [clue for clue in unresolved if _explains(clue, blamed)]
    if not found:
        return None
    clue = next((each for each in found if each.role == "cause"), found[0])
    is_worth_showing = blamed.kind in _KINDS_INSIDE_A_BUILD or blamed.role == "general"
    return Blame(clue, [blamed] if is_worth_showing else [], [clue, *blame.chain])


def _explains(clue: Clue, blamed: Clue) -> bool:
    if clue.role not in ("cause", "symptom", "bystander"):
        return False
    if clue.calm and clue.kind != "network":  # pip only warns of a dead network.
        return False
    is_later = clue.at > blamed.at
    # A lost peer explains only what follows it, but C++ prints its reason under the abort.
    if clue.role == "bystander" and is_later and "terminate called" not in blamed.evidence[0].text:
        return False
    if blamed.hit and clue.kind in blamed.hit.rule.yields_to:
        return True
    return blamed.kind in _KINDS_INSIDE_A_BUILD and clue.kind == "install_failed" and is_later


def _supporting_clues(blame: Blame, unresolved: list[Clue]) -> list[Clue]:
    """Return other clues of the same kind that say something new."""
    blamed = blame.clue
    if blamed.role == "general":
        return []
    shown = [blamed, *blame.related]
    wordings = [_wording(clue) for clue in shown]
    quoted = "".join(_letters(each.text) for clue in shown for each in clue.evidence)
    support: list[Clue] = []
    for clue in unresolved:
        if len(wordings) > _MAX_SUPPORT:
            break
        if clue.kind != blamed.kind or clue.role not in ("cause", "symptom"):
            continue
        wording = _wording(clue)
        mere_effect = clue.role == "symptom" and blamed.role == "cause" and clue.at > blamed.at
        repeat = wording in wordings or wording in quoted or (clue.copy and not blamed.copy)
        same_rule_again = any(each.hit and clue.hit and each.hit.rule is clue.hit.rule for each in support)
        if not (mere_effect or repeat or same_rule_again):
            support.append(clue)
            wordings.append(wording)
    return support


def _wording(clue: Clue) -> str:
    """Return the first letters of a clue's text, by which repeats are known."""
    return _letters(clue.exception or clue.evidence[0].text)[:_WORDING_LENGTH]


def _letters(text: str) -> str:
    return re.sub(r"[\W\d]", "", text)
