"""Chooses, among a log's clues, the one that ended the job. docs/design/diagnosis-ranking.md explains how.

A clue is an exception, or a line that a rule fits. To blame it is to choose it as the cause. `find_blame` does this:

1. Each chain of exceptions, and each other clue, gives one candidate (`chains.py`). That is a `Blame`, whose `last`
   is the chain's last exception.
2. Candidates that cannot have ended the job are dropped (`ruling_out.py`).
3. Several runs of the program may have appended to one log. Then only the last run that failed counts.
4. The rest are sorted into tiers, by how likely each is to have ended the job, and the best is blamed. `tiers.py`
   lists the tiers, and the roles that a clue can have, such as "cause", "symptom" and "stop".
5. The blame may pass on to a clue that explains that one, as a dead network explains a failed install.
6. A rival is looked for: a different failure that might be the cause instead, and so makes the answer unsure.

A rank is one process of a distributed job, and its peers are the other ranks. `Aftermath` tells what the log shows
after a clue.
"""

from trainshed.diagnosis.evidence.aftermath import Aftermath
from trainshed.diagnosis.evidence.chains import Blame, candidates_in, failed_fallback
from trainshed.diagnosis.evidence.clues import Clue, LogScan
from trainshed.diagnosis.evidence.relations import (
    explains,
    explanation_of,
    gist,
    same_error,
    supporting_clues,
    whole_copy,
)
from trainshed.diagnosis.evidence.ruling_out import is_ruled_out
from trainshed.diagnosis.evidence.survival import (
    is_about_set_up,
    work_went_on,
)
from trainshed.diagnosis.evidence.tiers import Tier, sort_key, tier_of

# The blame may pass on to a clue that explains the blamed one, and from there again, this many times in all.
_MAX_EXPLANATION_DEPTH = 2


def find_blame(scan: LogScan, aftermath: Aftermath) -> Blame | None:
    """Return what ended the job, or None."""
    candidates = _candidates(scan, aftermath)
    if not candidates:
        return None
    candidates = _without_effects_of_a_timeout(candidates)
    latest = _of_the_last_failed_run(candidates, scan, aftermath)
    blame = min(latest, key=lambda candidate: sort_key(candidate, scan, aftermath))
    # If the exception's message is incomplete, another rank may have printed it whole.
    blame = whole_copy(blame, candidates)
    blame = _follow_explanations(blame, scan, aftermath)
    return blame._replace(rival=_rival(blame, candidates, scan, aftermath))


def _candidates(scan: LogScan, aftermath: Aftermath) -> list[Blame]:
    """Return the candidates that may have ended the job."""
    # A report such as SageMaker's FailureReason repeats part of the log. A clue in it is a copy, and counts only if
    # the log lacks its original. The two are matched by their first letters, their `gist`.
    originals = {gist(clue) for clue in scan.clues if not clue.is_copy}
    candidates = []
    for blame in candidates_in(scan.clues):
        if blame.clue.is_copy and gist(blame.clue) in originals:
            continue
        if not is_ruled_out(blame, scan, aftermath):
            candidates.append(blame)
    return candidates


def _without_effects_of_a_timeout(candidates: list[Blame]) -> list[Blame]:
    """Drop the candidates that the first time-out between ranks explains, such as the aborts that follow it."""
    timeout = next((each.clue for each in candidates if each.clue.kind == "distributed_timeout"), None)
    if timeout is None:
        return candidates
    return [each for each in candidates if not explains(timeout, each.clue)]


def _of_the_last_failed_run(candidates: list[Blame], scan: LogScan, aftermath: Aftermath) -> list[Blame]:
    """Return the failures of the last restarted run that has any, or else all the candidates."""
    failures = [each for each in candidates if _could_end_a_run(each, scan, aftermath)]
    for start in reversed(aftermath.restarts):
        if later := [each for each in failures if each.clue.at > start]:
            return later
    return candidates


def _could_end_a_run(blame: Blame, scan: LogScan, aftermath: Aftermath) -> bool:
    """Return whether this is a fatal failure in its own right, and not the effect of another rank's."""
    if not blame.last.is_fatal:
        return False
    tier = tier_of(blame, scan, aftermath)
    if tier is Tier.STOP:
        # A stop that gives no reason may be the answer to a peer's failure.
        return aftermath.stop_is_explained
    if tier in (Tier.SYMPTOM, Tier.BYSTANDER):
        # Where there are peers, a signal or a lost connection may be the effect of a peer's failure.
        return not aftermath.has_several_ranks and blame.clue.rule_name != "peer-lost"
    return tier is Tier.DIRECT


def _follow_explanations(blame: Blame, scan: LogScan, aftermath: Aftermath) -> Blame:
    """Pass the blame on to any clue that explains it, and add the clues that the user should see with it."""
    unresolved = [clue for clue in scan.clues if not work_went_on(clue, aftermath)]
    for _ in range(_MAX_EXPLANATION_DEPTH):
        blame = explanation_of(blame, unresolved) or blame
    return blame._replace(related=blame.related + supporting_clues(blame, unresolved))


def _rival(blame: Blame, candidates: list[Blame], scan: LogScan, aftermath: Aftermath) -> Clue | None:
    """Return a different failure that also ended a process, and is not an effect of the blamed one."""
    blames_a_stop = blame.clue.role == "stop"
    # The job may have been stopped only because it hung after a crash.
    if blames_a_stop and (crash := _crash_before(blame, scan, aftermath)):
        return crash
    # Ctrl-C may have come while the script was handling an exception that it expected.
    if not blames_a_stop and blame.last.role == "stop":
        return blame.last
    # The script may have caught the blamed exception, and then failed in what it tried instead.
    if fallback := failed_fallback(blame):
        return fallback
    for other in candidates:
        if _is_rival(other, blame, scan, aftermath):
            return other.clue
    return None


def _crash_before(stop: Blame, scan: LogScan, aftermath: Aftermath) -> Clue | None:
    """Return the last error before a stop that may have left the job hanging until then."""
    for clue in reversed(scan.clues):
        if clue.at >= stop.clue.at or clue in stop.chain:
            continue
        if clue.handled or clue.is_warning:
            continue
        # An uncaught exception counts even if output follows it, since that output may have been buffered.
        if clue.uncaught and clue.role in ("cause", "general", "bystander"):
            return clue
        # Any other error counts only if the job then fell silent.
        is_error = bool(clue.exception) or (clue.role == "cause" and not is_about_set_up(clue))
        fell_silent = aftermath.is_silent_between(clue.at, stop.clue.at)
        if is_error and fell_silent and clue.role in ("cause", "general", "symptom"):
            return clue
    return None


def _is_rival(other: Blame, blame: Blame, scan: LogScan, aftermath: Aftermath) -> bool:
    """Return whether another candidate is a separate failure, and is grave enough to be the cause instead."""
    clue = other.clue
    if clue in (blame.clue, *blame.chain, *blame.related):
        return False
    if not _is_fatal_enough(other, blame):
        return False
    if _is_same_failure(clue, blame.clue, aftermath) or _is_effect_of(clue, blame):
        return False

    tier = tier_of(other, scan, aftermath)
    if tier is Tier.SURVIVED:
        return clue.at < aftermath.last_run_at  # It may have ended an earlier run.
    if tier is Tier.PEER_TIMEOUT:
        return _is_stronger_evidence(clue, blame)
    return tier in (Tier.DIRECT, Tier.SYMPTOM)


def _is_fatal_enough(other: Blame, blame: Blame) -> bool:
    """Return whether another candidate is plainly fatal, or as likely to be fatal as the blamed one."""
    if other.last.is_fatal:
        return True
    is_later_traceback = bool(other.clue.frames) and other.clue.at > blame.clue.at
    return is_later_traceback and not blame.last.is_fatal


def _is_same_failure(clue: Clue, blamed: Clue, aftermath: Aftermath) -> bool:
    """Return whether a clue only shows the blamed failure again."""
    if clue.kind != blamed.kind:
        return False
    # Two bugs in the script (the kind "model_code"), or two runs' failures, can share a kind and yet differ.
    is_earlier_run = any(clue.at < start <= blamed.at for start in aftermath.restarts)
    if clue.kind == "model_code" or is_earlier_run:
        return same_error(clue, blamed)
    return True


def _is_effect_of(clue: Clue, blame: Blame) -> bool:
    """Return whether the blamed failure led to the clue. That is assumed of most symptoms that come after it."""
    is_later_symptom = clue.role == "symptom" and clue.at > blame.clue.at
    if is_later_symptom and not _is_stronger_evidence(clue, blame):
        return True
    return explains(blame.clue, clue)


def _is_stronger_evidence(clue: Clue, blame: Blame) -> bool:
    """Return whether the clue has a traceback, while the blame has none and is not plainly fatal."""
    if not clue.frames or blame.clue.frames:
        return False
    return not any(each.is_fatal or each.frames for each in blame.chain)
