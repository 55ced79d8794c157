"""Chooses, among a log's events, the one that ended the job. docs/design/diagnosis-ranking.md explains how."""

import bisect
import enum
import re
from typing import NamedTuple

from trainshed.diagnosis.evidence.events import Clue, LogScan
from trainshed.diagnosis.evidence.progress import Aftermath
from trainshed.diagnosis.evidence.tracebacks import users_frame

_LINES_BEFORE_THE_END = 8
_MAX_SUPPORT = 2
_MAX_EXPLANATION_DEPTH = 2
_WORDING_LENGTH = 40
# What a package's own build may raise while pip installs it.
_KINDS_INSIDE_A_BUILD = ("model_code", "missing_module", "version_clash", "data_path", "hardware_mismatch")
_SDK_FRAME = re.compile(r"[/\\]sagemaker[/\\](?!remote_function)|^In ?\[|^<ipython")
# SageMaker's own scan, where other reasons only repeat a part of the log.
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
    """How likely a sort of event is to be what ended the job. The lowest wins."""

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
    """How sure we are that an event was fatal. It orders the events within each tier above SYMPTOM."""

    UNCAUGHT = 0
    PLATFORM_REASON = 1
    KNOWN_CAUSE = 2
    UNKNOWN = 3


class Rank(NamedTuple):
    """An event's sort key. The fields are compared in this order, and the lowest wins."""

    lacks_users_rule: bool  # A user's rule wins, but only down to the tier SYMPTOM.
    tier: Tier
    certainty: Certainty
    # For a known cause with no traceback, the distance from the log's end to the last event of its kind.
    # Programs complain of much and go on, so the kind that came last wins. It is 0 for other events.
    lines_from_the_end: int
    at: int  # The earliest wins, since later errors are often its effects.


class Blame(NamedTuple):
    """The event that ended the job, and those that belong with it."""

    event: Clue
    # Other events that the reader needs to see: the rest of a chain, or the error that this one led to.
    related: list[Clue]
    # Every exception of the chain, the first one first.
    chain: list[Clue]


def find_blame(scan: LogScan, *, failed: bool) -> Blame | None:
    """Return what ended the job, or None. `failed` says that the job is known to have failed."""
    aftermath = Aftermath(scan, failed=failed)
    originals = {_wording(event) for event in scan.events if not event.copy}
    candidates = []
    for chain in _chains(scan.events):
        blame = _blame_in_chain(_without_side_errors(chain))
        if blame is None or (blame.event.copy and _wording(blame.event) in originals):
            continue
        if not _is_ruled_out(blame, scan, aftermath):
            candidates.append(blame)
    if not candidates:
        return None
    blame = min(candidates, key=lambda candidate: _rank(candidate, scan, aftermath))
    unresolved = [event for event in scan.events if not aftermath.work_went_on(event)]
    for _ in range(_MAX_EXPLANATION_DEPTH):
        blame = _explanation_of(blame, unresolved) or blame
    return blame._replace(related=blame.related + _supporting_events(blame, unresolved))


def raised_in_launcher(event: Clue) -> bool:
    """Return whether the exception came from the program that submitted the job, and not from the job."""
    return any(_SDK_FRAME.search(frame.file) for frame in event.frames)


def raised_in_job(event: Clue) -> bool:
    return any("/opt/ml/" in frame.file for frame in event.frames)


def _chains(events: list[Clue]) -> list[list[Clue]]:
    """Group the events so that an exception follows the one that was being handled when it was raised."""
    chains: dict[Clue, list[Clue]] = {}
    for event in events:
        chain = chains.pop(event.earlier, []) if event.earlier else []
        chain.append(event)
        chains[event] = chain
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


def _cleans_up(event: Clue) -> bool:
    return any(_CLEAN_UP.search(f"{frame.function} {frame.source}") for frame in event.frames[-3:])


def _blame_in_chain(chain: list[Clue]) -> Blame | None:
    """Choose among one chain's exceptions: a known cause, else the user's own error, else any other."""
    if causes := [event for event in chain if event.role == "cause"]:
        first = next((event for event in causes if event.fits_users_rule), causes[0])
        same_kind = [event for event in causes if event.kind == first.kind]
        return Blame(first, [same_kind[-1]] if len(same_kind) > 1 else [], chain)
    ordinary = [event for event in chain if event.role == "general"]
    # An exception that never left a library is one of its internal details.
    visible = [event for event in ordinary if users_frame(event.frames)]
    others = [event for event in chain if event.role in ("symptom", "bystander")]
    if visible:
        last = visible[-1]
        # A library's `raise` may only pass on a worker's exception.
        deliberate = users_frame(last.frames[-1:]) and last.frames[-1].source.startswith("raise ")
        main = last if deliberate else visible[0]
        return Blame(main, [event for event in (ordinary[0], last) if event is not main], chain)
    if others:
        return Blame(others[0], [], chain)
    if ordinary and not (chain[0].role in _BLAMELESS and raised_in_launcher(ordinary[-1])):
        return Blame(ordinary[-1], [ordinary[0]] if len(ordinary) > 1 else [], chain)
    return None


def _is_ruled_out(blame: Blame, scan: LogScan, aftermath: Aftermath) -> bool:
    """Return whether the job plainly survived the event, or the event is no part of the job's failure."""
    event = blame.event
    last = blame.chain[-1]
    if event.calm:
        return True
    # When a peer failed, the other ranks' output may go on after a fatal traceback.
    may_be_fatal = last.uncaught or (event.frames and aftermath.peer_failed)
    if _seems_survived(last, aftermath) and not may_be_fatal:
        return True
    if event.role == "general" and event.at > aftermath.stopped_at and not raised_in_job(event):
        return True
    in_launcher = raised_in_launcher(event) or event.kind == "local_env"
    if _is_after_the_end(event, scan) and in_launcher and _cleans_up(event):
        return True
    # A line that says "error" is only worth quoting as the job's last words.
    is_error_line = event.role == "general" and not event.exception
    return is_error_line and not _precedes_a_kill(event, aftermath) and not _is_near_the_end(event, aftermath)


def _rank(blame: Blame, scan: LogScan, aftermath: Aftermath) -> Rank:
    event = blame.event
    if event.role == "cause" and scan.lines[event.at].text.startswith(_PLATFORM_REASONS):
        tier = Tier.DIRECT
        certainty = Certainty.PLATFORM_REASON
    else:
        tier = _tier(blame, scan, aftermath)
        certainty = _certainty(blame) if tier < Tier.SYMPTOM else Certainty.UNKNOWN
    lines_from_the_end = 0
    if tier is Tier.DIRECT and certainty is Certainty.KNOWN_CAUSE and not event.frames:
        lines_from_the_end = len(scan.lines) - aftermath.last_of_kind.get(event.kind, 0)
    has_users_rule = event.fits_users_rule and tier <= Tier.SYMPTOM
    return Rank(not has_users_rule, tier, certainty, lines_from_the_end, event.at)


def _tier(blame: Blame, scan: LogScan, aftermath: Aftermath) -> Tier:
    event = blame.event
    last = blame.chain[-1]
    is_general = event.role == "general"
    if event.role == "bystander":
        return Tier.BYSTANDER
    if _precedes_a_kill(event, aftermath):
        return Tier.SURVIVED
    if is_general and (not event.exception or (not event.frames and " " not in event.exception)):
        return Tier.LAST_WORDS
    if event.role == "symptom":
        return Tier.PEER_TIMEOUT if event.kind == "distributed_timeout" else Tier.SYMPTOM
    if _seems_survived(last, aftermath) or aftermath.outlived(last):
        # It is not ruled out, since buffered output often lands after the traceback that ended a script.
        return Tier.SURVIVED
    if _is_after_the_end(event, scan) and raised_in_launcher(event):
        return Tier.LAUNCHER_ERROR if is_general else Tier.SECOND_HAND
    if event.copy:
        return Tier.SECOND_HAND
    if is_general and not event.frames:
        return Tier.BARE_EXCEPTION
    return Tier.DIRECT


def _certainty(blame: Blame) -> Certainty:
    if blame.chain[-1].uncaught:
        return Certainty.UNCAUGHT
    if blame.event.role == "cause":
        return Certainty.KNOWN_CAUSE
    return Certainty.UNKNOWN


def _seems_survived(event: Clue, aftermath: Aftermath) -> bool:
    return event.handled or aftermath.work_went_on(event)


def _is_after_the_end(event: Clue, scan: LogScan) -> bool:
    return bool(scan.endings) and scan.endings[0] < event.at


def _is_near_the_end(event: Clue, aftermath: Aftermath) -> bool:
    """Return whether a report of the job's failure follows within a few lines."""
    reports = aftermath.failure_reports
    following = bisect.bisect_left(reports, event.at)
    return following < len(reports) and reports[following] - event.at <= _LINES_BEFORE_THE_END


def _precedes_a_kill(event: Clue, aftermath: Aftermath) -> bool:
    """Return whether this is a mere line, of a kind that cannot explain the fatal signal that came later."""
    if aftermath.killed_at is None or event.frames or event.fits_users_rule:
        return False
    return event.kind in _KINDS_THAT_SEND_NO_SIGNAL and event.at < aftermath.killed_at


def _explanation_of(blame: Blame, unresolved: list[Clue]) -> Blame | None:
    """Return the event that explains the blamed one, as a dead network explains a failed install."""
    blamed = blame.event
    if blamed.fits_users_rule:
        return None
    found = [event for event in unresolved if _explains(event, blamed)]
    if not found:
        return None
    event = next((each for each in found if each.role == "cause"), found[0])
    is_worth_showing = blamed.kind in _KINDS_INSIDE_A_BUILD or blamed.role == "general"
    return Blame(event, [blamed] if is_worth_showing else [], [event, *blame.chain])


def _explains(event: Clue, blamed: Clue) -> bool:
    if event.role not in ("cause", "symptom", "bystander"):
        return False
    if event.calm and event.kind != "network":  # pip only warns of a dead network.
        return False
    is_later = event.at > blamed.at
    # A lost peer explains only what follows it, but C++ prints its reason under the abort.
    if event.role == "bystander" and is_later and "terminate called" not in blamed.evidence[0].text:
        return False
    if blamed.hit and event.kind in blamed.hit.rule.yields_to:
        return True
    return blamed.kind in _KINDS_INSIDE_A_BUILD and event.kind == "install_failed" and is_later


def _supporting_events(blame: Blame, unresolved: list[Clue]) -> list[Clue]:
    """Return other events of the same kind that say something new."""
    blamed = blame.event
    if blamed.role == "general":
        return []
    shown = [blamed, *blame.related]
    wordings = [_wording(event) for event in shown]
    quoted = "".join(_letters(each.text) for event in shown for each in event.evidence)
    support: list[Clue] = []
    for event in unresolved:
        if len(wordings) > _MAX_SUPPORT:
            break
        if event.kind != blamed.kind or event.role not in ("cause", "symptom"):
            continue
        wording = _wording(event)
        mere_effect = event.role == "symptom" and blamed.role == "cause" and event.at > blamed.at
        repeat = wording in wordings or wording in quoted or (event.copy and not blamed.copy)
        same_rule_again = any(each.hit and event.hit and each.hit.rule is event.hit.rule for each in support)
        if not (mere_effect or repeat or same_rule_again):
            support.append(event)
            wordings.append(wording)
    return support


def _wording(event: Clue) -> str:
    """Return the first letters of an event's text, by which repeats are known."""
    return _letters(event.exception or event.evidence[0].text)[:_WORDING_LENGTH]


def _letters(text: str) -> str:
    return re.sub(r"[\W\d]", "", text)
