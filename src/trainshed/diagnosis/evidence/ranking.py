"""Chooses, among a log's clues, the one that ended the job. docs/design/diagnosis-ranking.md explains how.

The clues are grouped into chains, and each chain gives one candidate. Candidates that the job plainly
survived are ruled out, and the lowest `SortKey` among the rest is blamed. The blame may still pass to a clue
that explains that one, as a dead network explains a failed install.

- A clue is an exception, or a line that a rule's pattern fits. To blame it is to choose it as the cause.
- A chain is a series of exceptions, each raised while the one before was being handled. Any other clue is a
  chain of one. A `Blame` is a candidate clue together with its chain. Its `last` is the chain's last
  exception, which may have ended the process. Its `related` clues are shown to the user with it. Its `rival` is
  a different failure that might be the cause instead, and so makes the answer unsure.
- A clue's role comes from its rule. It is a "cause", "general" (an error with no specific rule), a
  "symptom" (an effect, such as "Killed"), a "bystander" (it says only that the trouble was elsewhere) or a
  "stop" (a person or a scheduler ended the job).
- The aftermath is what the log shows after a clue. The job survived the clue if it went on working.
- A copy is a clue inside a report that repeats part of the log, such as SageMaker's FailureReason.
- A run is one start of the program. Several runs may have appended to one log.
- A rank is one process of a distributed job, and its peers are the other ranks. An echo
  is a rank's complaint about a peer: a bystander, or a time-out. Here the first line is only an echo:

    [rank0]: RuntimeError: Connection closed by peer
    [rank1]: torch.OutOfMemoryError: CUDA out of memory.
"""

import enum
from typing import NamedTuple

from trainshed.diagnosis.evidence.aftermath import Aftermath, is_about_set_up
from trainshed.diagnosis.evidence.chains import (
    Blame,
    candidates_in,
    cleans_up,
    failed_fallback,
    raised_in_job,
    raised_in_launcher,
)
from trainshed.diagnosis.evidence.clues import Clue, LogScan
from trainshed.diagnosis.evidence.relations import (
    explains,
    explanation_of,
    gist,
    same_error,
    supporting_clues,
    whole_copy,
)
from trainshed.diagnosis.evidence.tracebacks import users_frame

# How often the blame may pass on to a clue that explains the blamed one.
_MAX_EXPLANATION_DEPTH = 2
# SageMaker's own findings, where other reasons only repeat a part of the log.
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


class Tier(enum.IntEnum):
    """How likely a sort of clue is to be what ended the job. The lowest wins."""

    DIRECT = 0  # A traceback, or a line that a rule knows as a cause.
    SECOND_HAND = 1  # The same in a copy, or raised in the submitting program after the job's end.
    BARE_EXCEPTION = 2  # An exception with a message, but no traceback and no close rule.
    SYMPTOM = 3  # A signal, or another effect with an unknown cause.
    SURVIVED = 4  # The job seems to have gone on after it.
    PEER_TIMEOUT = 5  # A wait for another rank, which may have failed long before.
    BYSTANDER = 6  # It says only that the trouble was elsewhere.
    STOP = 7  # A scheduler or a signal ended a job that had not failed by itself.
    LAST_WORDS = 8  # A line that says "error" just before the end, or an exception's name alone.
    LAUNCHER_ERROR = 9  # An exception of the submitting program after the job's end, with no close rule.


class Proof(enum.IntEnum):
    """What shows that a clue was fatal. It orders the clues within each tier that beats SYMPTOM."""

    UNCAUGHT = 0  # Its traceback starts at the program's top.
    PLATFORM_REASON = 1  # SageMaker gives it as its own reason for failing the job.
    KNOWN_CAUSE = 2  # A rule knows it as a cause.
    UNKNOWN = 3


class SortKey(NamedTuple):
    """A clue's place in the ranking. The fields are compared in this order, and the lowest wins."""

    lacks_users_rule: bool  # False if a user's own rule fits, and the tier is SYMPTOM or better.
    tier: Tier
    proof: Proof
    # Programs print many errors and go on, so in two cases the later clue wins. For a known cause with no
    # traceback, this is the distance from the log's end to the last clue of its kind. In the tier SURVIVED
    # it is the distance to the clue itself. It is 0 for other clues.
    lines_from_the_end: int
    at: int  # The earliest wins, since later errors are often its effects.


def find_blame(scan: LogScan, aftermath: Aftermath) -> Blame | None:
    """Return what ended the job, or None."""
    # A copy is a candidate only if the log lacks its original. A gist is a clue's first letters.
    originals = {gist(clue) for clue in scan.clues if not clue.is_copy}
    candidates = []
    for blame in candidates_in(scan.clues):
        if blame.clue.is_copy and gist(blame.clue) in originals:
            continue
        if not _is_ruled_out(blame, scan, aftermath):
            candidates.append(blame)
    if not candidates:
        return None
    candidates = _without_effects_of_a_timeout(candidates)
    latest = _of_the_last_failed_run(candidates, scan, aftermath)
    blame = min(latest, key=lambda candidate: _sort_key(candidate, scan, aftermath))
    # If the exception's message is incomplete, another rank may have printed it whole.
    blame = whole_copy(blame, candidates)
    unresolved = [clue for clue in scan.clues if not aftermath.work_went_on(clue)]
    for _ in range(_MAX_EXPLANATION_DEPTH):
        blame = explanation_of(blame, unresolved) or blame
    blame = blame._replace(related=blame.related + supporting_clues(blame, unresolved))
    return blame._replace(rival=_rival(blame, candidates, scan, aftermath))


def _of_the_last_failed_run(candidates: list[Blame], scan: LogScan, aftermath: Aftermath) -> list[Blame]:
    """Return the failures of the last run that has any of its own, or else all the candidates."""
    own = [each for each in candidates if _could_end_a_run(each, scan, aftermath)]
    for start in reversed(aftermath.restarts):
        if later := [each for each in own if each.clue.at > start]:
            return later
    return candidates


def _could_end_a_run(blame: Blame, scan: LogScan, aftermath: Aftermath) -> bool:
    """Return whether this is a fatal failure in its own right, and not the effect of another rank's."""
    if not blame.last.is_fatal:
        return False
    tier = _tier(blame, scan, aftermath)
    if tier is Tier.STOP:
        return aftermath.stop_is_explained
    if tier in (Tier.SYMPTOM, Tier.BYSTANDER):
        # Where there are peers, a signal or a lost connection may be the effect of a peer's failure.
        return not aftermath.has_several_ranks and blame.clue.rule_name != "peer-lost"
    return tier is Tier.DIRECT


def _without_effects_of_a_timeout(candidates: list[Blame]) -> list[Blame]:
    """Drop the candidates that the first time-out between ranks explains, such as the aborts that follow it."""
    timeout = next((each.clue for each in candidates if each.clue.kind == "distributed_timeout"), None)
    if timeout is None:
        return candidates
    return [each for each in candidates if not explains(timeout, each.clue)]


def _rival(blame: Blame, candidates: list[Blame], scan: LogScan, aftermath: Aftermath) -> Clue | None:
    """Return a different failure that also ended a process, and is not an effect of the blamed one."""
    blamed = blame.clue
    if blamed.role == "stop" and (crash := _crash_before(blame, scan, aftermath)):
        return crash
    # Ctrl-C may have come while the script was handling an exception that it expected.
    if blamed.role != "stop" and blame.last.role == "stop":
        return blame.last
    if fallback := failed_fallback(blame):
        return fallback
    for other in candidates:
        if _is_rival(other, blame, scan, aftermath):
            return other.clue
    return None


def _is_rival(other: Blame, blame: Blame, scan: LogScan, aftermath: Aftermath) -> bool:
    """Return whether another candidate is a separate failure, and is grave enough to be the cause instead."""
    clue = other.clue
    blamed = blame.clue
    if clue in (blamed, *blame.chain, *blame.related):
        return False

    # It must be fatal. But where neither error plainly is, a later traceback may as well be the one.
    is_as_likely = not blame.last.is_fatal and bool(clue.frames) and clue.at > blamed.at
    if not other.last.is_fatal and not is_as_likely:
        return False

    # It must not be the same failure again. Two bugs in the script, or two runs' failures, can share a kind.
    is_other_run = any(clue.at < start <= blamed.at for start in aftermath.restarts)
    must_match_in_words = clue.kind == "model_code" or is_other_run
    if clue.kind == blamed.kind and (not must_match_in_words or same_error(clue, blamed)):
        return False

    # It must not be an effect. A later symptom counts as one, unless it has a traceback and the blame is a mere line.
    blame_is_mere_line = not blamed.frames and not any(each.is_fatal or each.frames for each in blame.chain)
    outweighs_the_blame = blame_is_mere_line and bool(clue.frames)
    is_later_symptom = clue.role == "symptom" and clue.at > blamed.at
    if (is_later_symptom and not outweighs_the_blame) or explains(blamed, clue):
        return False

    tier = _tier(other, scan, aftermath)
    if tier is Tier.SURVIVED:
        return clue.at < aftermath.last_run_at  # It may have ended an earlier run.
    if tier is Tier.PEER_TIMEOUT:
        return outweighs_the_blame
    return tier in (Tier.DIRECT, Tier.SYMPTOM)


def _crash_before(stop: Blame, scan: LogScan, aftermath: Aftermath) -> Clue | None:
    """Return the last error before a stop that may have left the job hanging until then."""
    for clue in reversed(scan.clues):
        if clue.at >= stop.clue.at or clue in stop.chain or clue.handled or clue.is_warning:
            continue
        # Work that seems to follow an uncaught exception may be buffered output.
        if clue.uncaught and clue.role in ("cause", "general", "bystander"):
            return clue
        is_error = bool(clue.exception) or (clue.role == "cause" and not is_about_set_up(clue))
        is_last_output = aftermath.is_silent_between(clue.at, stop.clue.at)
        if is_error and is_last_output and clue.role in ("cause", "general", "symptom"):
            return clue
    return None


def _is_ruled_out(blame: Blame, scan: LogScan, aftermath: Aftermath) -> bool:
    """Return whether the job plainly survived the clue, or the clue is no part of the job's failure."""
    clue = blame.clue
    if clue.is_warning:
        return True
    if _is_ruled_out_by_a_stop(blame, scan, aftermath):
        return True
    # When a peer failed, the other ranks' output may go on after a fatal traceback.
    may_be_fatal = blame.last.uncaught or (clue.frames and aftermath.peer_failed)
    if aftermath.seems_survived(blame.last) and not may_be_fatal:
        return True
    if clue.role == "general" and clue.at > aftermath.stopped_at and not raised_in_job(clue):
        return True  # The submitting program printed it, after the SDK had said that the job was stopped.
    in_launcher = raised_in_launcher(clue) or clue.kind == "local_env"
    if _is_after_the_end(clue, scan) and in_launcher and cleans_up(clue):
        return True  # The submitting program failed to clean up after a job that had failed already.
    if aftermath.is_near_a_failure_report(clue):
        return False
    if clue.in_thread and not users_frame(clue.frames) and clue.role in ("general", "bystander"):
        return True  # A library's background thread does not end the program.
    if clue.role != "general":
        return False
    # A line that says "error" is only worth quoting as the job's last words.
    says_work_is_done = aftermath.finished_at >= 0
    is_last_word = not says_work_is_done and aftermath.is_silent_between(clue.at, len(scan.lines))
    return not clue.exception and not is_last_word and not _precedes_a_kill(clue, aftermath)


def _is_ruled_out_by_a_stop(blame: Blame, scan: LogScan, aftermath: Aftermath) -> bool:
    """Return whether the job was ended from outside, and the clue is an effect of that or did not end it."""
    clue = blame.clue
    stop = aftermath.ended_from_outside_at
    if stop is None or clue.fits_users_rule:
        return False
    if clue.role == "stop":
        # A launcher stops the other ranks when one has failed.
        follows_a_failure = any(
            at < clue.at and aftermath.is_silent_between(at, clue.at) for at in scan.endings
        )
        return follows_a_failure and not aftermath.stop_is_explained
    if clue.at > stop:
        if blame.last.uncaught and clue.is_own_error:
            # A stop that gives no reason may be a launcher's answer to this very error.
            return aftermath.stop_is_explained
        # A scheduler reports its own findings, such as a lack of memory, after it has stopped the job.
        is_schedulers_finding = clue.role == "cause" and clue.is_fatal and not clue.frames
        return not is_schedulers_finding
    # From here on, the clue came before the stop.
    if aftermath.may_have_survived(blame.last):
        return True
    if (
        clue.role == "bystander"
        and aftermath.stop_is_explained
        and aftermath.is_silent_between(clue.at, stop)
    ):
        return True  # The stop reached its peer first.
    # A job that has failed often hangs until it is stopped, so any sign of a real failure keeps the clue.
    may_have_failed = clue.is_echo or bool(clue.frames) or aftermath.ended_a_process(clue)
    return not may_have_failed


def _sort_key(blame: Blame, scan: LogScan, aftermath: Aftermath) -> SortKey:
    clue = blame.clue
    if clue.role == "cause" and scan.lines[clue.at].text.startswith(_PLATFORM_REASONS):
        tier = Tier.DIRECT
        proof = Proof.PLATFORM_REASON
    else:
        tier = _tier(blame, scan, aftermath)
        proof = _proof(blame) if tier < Tier.SYMPTOM else Proof.UNKNOWN
    lacks_users_rule = not clue.fits_users_rule or tier > Tier.SYMPTOM
    lines_from_the_end = 0
    if tier is Tier.DIRECT and proof is Proof.KNOWN_CAUSE and not clue.frames:
        lines_from_the_end = len(scan.lines) - aftermath.last_of_kind.get(clue.kind, 0)
    elif tier is Tier.SURVIVED:
        lines_from_the_end = len(scan.lines) - clue.at
    return SortKey(lacks_users_rule, tier, proof, lines_from_the_end, clue.at)


def _tier(blame: Blame, scan: LogScan, aftermath: Aftermath) -> Tier:
    """Return the tier of a chain's clue. The first test that fits decides."""
    clue = blame.clue
    is_general = clue.role == "general"
    if clue.role == "bystander":
        return Tier.BYSTANDER
    if clue.role == "stop":
        return Tier.STOP
    if _precedes_a_kill(clue, aftermath):
        return Tier.SURVIVED
    is_only_a_name = not clue.frames and " " not in (clue.exception or "")  # As in "ValueError".
    if is_general and (not clue.exception or is_only_a_name):
        return Tier.LAST_WORDS
    if clue.role == "symptom":
        return Tier.PEER_TIMEOUT if clue.kind == "distributed_timeout" else Tier.SYMPTOM
    if aftermath.may_have_survived(blame.last):
        # It is not ruled out, since buffered output often lands after the traceback that ended a script.
        return Tier.SURVIVED
    if _is_after_the_end(clue, scan) and raised_in_launcher(clue):
        return Tier.LAUNCHER_ERROR if is_general else Tier.SECOND_HAND
    if clue.is_copy:
        return Tier.SECOND_HAND
    if is_general and not clue.frames:
        return Tier.BARE_EXCEPTION
    return Tier.DIRECT


def _proof(blame: Blame) -> Proof:
    if blame.last.uncaught:
        return Proof.UNCAUGHT
    if blame.clue.role == "cause":
        return Proof.KNOWN_CAUSE
    return Proof.UNKNOWN


def _is_after_the_end(clue: Clue, scan: LogScan) -> bool:
    """Return whether the job's failure had been reported before this clue."""
    return bool(scan.endings) and scan.endings[0] < clue.at


def _precedes_a_kill(clue: Clue, aftermath: Aftermath) -> bool:
    """Return whether the clue has no traceback, and its kind cannot explain a fatal signal that came later."""
    if aftermath.killed_at is None or clue.frames or clue.fits_users_rule:
        return False
    return clue.kind in _KINDS_THAT_SEND_NO_SIGNAL and clue.at < aftermath.killed_at
