"""Chooses, among a log's events, the one that ended the job."""

import bisect
import re
from typing import NamedTuple

from trainshed.diagnosis.evidence.events import Event, Findings
from trainshed.diagnosis.evidence.progress import Progress
from trainshed.diagnosis.evidence.tracebacks import users_frame

_LINES_BEFORE_THE_END = 8
_MAX_SUPPORT = 2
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


class Blame(NamedTuple):
    event: Event
    # Other events that the reader needs to see: the rest of a chain, or the error that this one led to.
    related: list[Event]
    # Every exception of the chain, the first one first.
    chain: list[Event]


def find_blame(findings: Findings, *, failed: bool) -> Blame | None:
    """`failed` says that the job is known to have failed. None means that nothing can be blamed."""
    progress = Progress(findings, failed=failed)
    originals = {_wording(event) for event in findings.events if not event.copy}
    ranked: list[tuple[tuple[int, ...], Blame]] = []
    for chain in _chains(findings.events):
        blame = _blame_in_chain(_without_sidelines(chain))
        if blame is None or (blame.event.copy and _wording(blame.event) in originals):
            continue
        if (rank := _rank(blame, findings, progress)) is not None:
            ranked.append((rank, blame))
    if not ranked:
        return None
    blame = min(ranked, key=lambda pair: pair[0])[1]
    standing = [event for event in findings.events if not progress.follows(event)]
    for _ in range(2):
        blame = _deeper(blame, standing) or blame
    return blame._replace(related=blame.related + _support(blame, standing))


def raised_in_launcher(event: Event) -> bool:
    """Whether the exception came from the program that submitted the job, and not from the job."""
    return any(_SDK_FRAME.search(frame.file) for frame in event.frames)


def raised_in_job(event: Event) -> bool:
    return any("/opt/ml/" in frame.file for frame in event.frames)


def _chains(events: list[Event]) -> list[list[Event]]:
    chains: dict[Event, list[Event]] = {}
    for event in events:
        chain = chains.pop(event.earlier, []) if event.earlier else []
        chain.append(event)
        chains[event] = chain
    return list(chains.values())


def _without_sidelines(chain: list[Event]) -> list[Event]:
    """Drop a clean-up that failed after the error, or an error that only led the script to its fallback."""
    first, last = chain[0], chain[-1]
    frame = users_frame(last.frames)
    if first is last or not frame:
        return chain
    # A handler that breaks while it saves what it can has not found the crash's cause.
    salvages = first.role == "symptom" and len(chain) == 2 and not frame.source.startswith("raise")
    if (salvages or (_cleans_up(last) and not _cleans_up(first))) and users_frame(first.frames):
        last_standing = chain[-2]
        last_standing.ended_the_script = last.uncaught
        return chain[:-1]
    expected = _OFTEN_EXPECTED.match(first.exception or "") and users_frame(first.frames)
    if expected and last.role in ("cause", "general") and last.kind != first.kind:
        return chain if _REPORTING.search(frame.source or "raise") else chain[1:]
    return chain


def _cleans_up(event: Event) -> bool:
    return any(_CLEAN_UP.search(f"{frame.function} {frame.source}") for frame in event.frames[-3:])


def _blame_in_chain(chain: list[Event]) -> Blame | None:
    if causes := [event for event in chain if event.role == "cause"]:
        first = next((event for event in causes if event.hit and event.hit.users), causes[0])
        return Blame(first, [event for event in causes if event.kind == first.kind][1:][-1:], chain)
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
        return Blame(ordinary[-1], ordinary[:-1][:1], chain)
    return None


def _rank(blame: Blame, findings: Findings, progress: Progress) -> tuple[int, ...] | None:
    """Lower is more to blame. None is for an event that the job plainly survived."""
    event, last = blame.event, blame.chain[-1]
    survived = last.handled or progress.follows(last)
    if event.calm or (survived and not last.uncaught and not (event.frames and progress.peer_failed)):
        return None
    if event.role == "general" and event.at > progress.stopped_at and not raised_in_job(event):
        return None
    after_the_end = bool(findings.endings) and findings.endings[0] < event.at
    if after_the_end and _cleans_up(event) and (raised_in_launcher(event) or event.kind == "local_env"):
        return None
    survived = survived or progress.outlived(last)
    users = bool(event.hit and event.hit.users)
    before_a_kill = event.kind in _KINDS_THAT_SEND_NO_SIGNAL and event.at < progress.killed_at
    if event.role == "bystander":
        tier = 6
    elif before_a_kill and not event.frames and not users:
        tier = 4
    elif event.role == "general" and not event.exception:
        # A line that says "error" is only worth quoting as the job's last words.
        ends = progress.failure_reports
        after = bisect.bisect_left(ends, event.at)
        if after == len(ends) or ends[after] - event.at > _LINES_BEFORE_THE_END:
            return None
        tier = 7
    elif event.role == "general" and not event.frames and " " not in (event.exception or ""):
        tier = 7
    elif event.role == "symptom":
        # A timeout waits on another rank, which may have failed long before.
        tier = 5 if event.kind == "distributed_timeout" else 3
    elif survived:
        # Buffered output often lands after the traceback that ended a script.
        tier = 4
    elif after_the_end and raised_in_launcher(event) and event.role == "general":
        tier = 8
    elif event.role == "general" and not event.frames and not event.copy:
        tier = 2
    else:
        tier = 1 if event.copy or (after_the_end and raised_in_launcher(event)) else 0
    # A bare exception is less sure than a rule, and a rule's line less sure than an uncaught exception.
    sureness = 0 if last.uncaught else 2 if event.role == "cause" else 3
    if event.role == "cause" and findings.lines[event.at].text.startswith(_PLATFORM_REASONS):
        tier, sureness = 0, 1
    # Programs complain of much and go on, so of plain lines the kind that came last wins.
    plain = tier == 0 and sureness == 2 and not event.frames
    lateness = progress.last_of_kind.get(event.kind, 0) if plain else len(findings.lines)
    return (not users or tier > 3, tier, sureness if tier < 3 else 0, -lateness, event.at)


def _deeper(blame: Blame, standing: list[Event]) -> Blame | None:
    """The event that explains the blamed one, as a dead network explains a failed install."""
    blamed = blame.event
    if blamed.hit and blamed.hit.users:
        return None
    kinds = blamed.hit.rule.yields_to if blamed.hit else ()
    in_a_build = blamed.kind in _KINDS_INSIDE_A_BUILD
    # A lost peer explains only what follows it, but C++ prints its reason under the abort.
    explained_below = "terminate called" in blamed.evidence[0].text
    found = [
        event
        for event in standing
        if event.role in ("cause", "symptom", "bystander")
        and (not event.calm or event.kind == "network")  # pip only warns of a dead network.
        and not (event.role == "bystander" and event.at > blamed.at and not explained_below)
        and (event.kind in kinds or (in_a_build and event.kind == "install_failed" and event.at > blamed.at))
    ]
    if not found:
        return None
    event = min(found, key=lambda each: each.role != "cause")
    return Blame(event, [blamed] if in_a_build or blamed.role == "general" else [], [event, *blame.chain])


def _support(blame: Blame, standing: list[Event]) -> list[Event]:
    """Other events of the same kind that say something new."""
    blamed = blame.event
    said = [_wording(event) for event in (blamed, *blame.related)]
    quoted = "".join(
        re.sub(r"[\W\d]", "", each.text) for event in (blamed, *blame.related) for each in event.evidence
    )
    support: list[Event] = []
    for event in standing if blamed.role != "general" else ():
        if event.kind != blamed.kind or event.role not in ("cause", "symptom") or len(said) > _MAX_SUPPORT:
            continue
        mere_effect = event.role == "symptom" and blamed.role == "cause" and event.at > blamed.at
        repeat = _wording(event) in said or _wording(event) in quoted or (event.copy and not blamed.copy)
        same_rule_again = any(each.hit and event.hit and each.hit.rule is event.hit.rule for each in support)
        if not (mere_effect or repeat or same_rule_again):
            support.append(event)
            said.append(_wording(event))
    return support


def _wording(event: Event) -> str:
    return re.sub(r"[\W\d]", "", event.exception or event.evidence[0].text)[:40]
