"""Tells the ranking how two clues are related: one explains, supports or repeats the other.

A clue is a sign of trouble in a log: an exception, or a line that a rule's pattern fits. The blamed clue is
the one that `ranking.py` has chosen as what ended the job. Here the first clue explains the second, so the
blame passes to the first:

    Temporary failure in name resolution
    ERROR: No matching distribution found for torch

A clue supports the blamed one if it is of the same kind and worth quoting too.

A `Blame` holds the blamed `clue`, the `related` clues that are quoted beside it, and the `chain` of errors that it
belongs to, in order. `clue.at` is the index of a clue's line, and `clue.evidence` has the lines that are quoted for it.

`clue.hit.rule` is the rule that fits a clue best, if any does. It gives the clue's kind, such as "network", the
kinds that explain it (`yields_to`), and its role. `rules/loading.py` lists all roles, and these matter here:

    cause      It explains a failure.
    general    It does so only vaguely, or no rule fits it.
    symptom    It is an effect, such as "Killed".
    bystander  The trouble was elsewhere, as when a rank (a process of a distributed job) has lost its peer.
    stop       Something outside ended the job.
"""

from trainshed.diagnosis.evidence.chains import Blame
from trainshed.diagnosis.evidence.clues import Clue
from trainshed.diagnosis.text.lines import letters_of

_MAX_SUPPORT = 2  # No support is added once this many clues are quoted beside the blamed one.
_GIST_LENGTH = 40  # Two clues that agree in this many first letters say the same.
_EXPLAINING_ROLES = ("cause", "symptom", "bystander", "stop")
_SUPPORTING_ROLES = ("cause", "symptom", "stop")
# What a package's own build may raise while pip installs it.
_KINDS_INSIDE_A_BUILD = ("model_code", "missing_module", "version_clash", "data_path", "hardware_mismatch")


def explanation_of(blame: Blame, unresolved: list[Clue]) -> Blame | None:
    """Return the clue that explains the blamed one, as a dead network explains a failed install.

    `unresolved` are the clues after which the job did not go on working.
    """
    blamed = blame.clue
    if blamed.fits_users_rule:
        return None
    found = [clue for clue in unresolved if explains(clue, blamed)]
    if not found:
        return None
    causes = [clue for clue in found if clue.role == "cause"]
    clue = causes[0] if causes else found[0]
    # The error that loses the blame is still quoted if it may tell what went wrong, as one inside a build does.
    is_worth_showing = blamed.kind in _KINDS_INSIDE_A_BUILD or blamed.role == "general"
    return Blame(clue, related=[blamed] if is_worth_showing else [], chain=[clue, *blame.chain])


def explains(clue: Clue, blamed: Clue) -> bool:
    """Return whether `blamed` is an effect of `clue`, mostly by its rule's `yields_to`."""
    if clue is blamed or clue.role not in _EXPLAINING_ROLES:
        return False
    # A warning explains nothing, except one about the network, since pip only warns of a dead one.
    if clue.is_warning and clue.kind != "network":
        return False
    is_later = clue.at > blamed.at
    # A bystander explains only what follows it. The exception is C++, which prints "terminate called" first
    # and the reason below that.
    if clue.role == "bystander" and is_later and "terminate called" not in blamed.evidence[0].text:
        return False
    if blamed.hit and clue.kind in blamed.hit.rule.yields_to:
        return True
    # An error above pip's report of a failed install came from a package's build, and not from the job's code.
    return blamed.kind in _KINDS_INSIDE_A_BUILD and clue.kind == "install_failed" and is_later


def supporting_clues(blame: Blame, unresolved: list[Clue]) -> list[Clue]:
    """Return other clues of the same kind that say something new."""
    blamed = blame.clue
    if blamed.role == "general":
        return []
    shown = [blamed, *blame.related]
    gists = [gist(clue) for clue in shown]
    quoted = "".join(letters_of(each.text) for clue in shown for each in clue.evidence)
    support: list[Clue] = []
    for clue in unresolved:
        if len(blame.related) + len(support) >= _MAX_SUPPORT:
            break
        if not _may_support(clue, blamed):
            continue
        its_gist = gist(clue)
        is_repeat = its_gist in gists or its_gist in quoted
        same_rule_again = any(each.hit and clue.hit and each.hit.rule is clue.hit.rule for each in support)
        if not is_repeat and not same_rule_again:
            support.append(clue)
            gists.append(its_gist)
    return support


def whole_copy(blame: Blame, candidates: list[Blame]) -> Blame:
    """Return the same exception from another rank if the blamed one is incomplete, or else the same blame.

    Ranks that fail together print over one another, which can break up an exception's line. So one counts as
    incomplete if its message is missing, or is quoted from several lines.
    """
    # "KeyError: 'lr'" has the name "KeyError" and the message " 'lr'".
    name, _, message = (blame.clue.exception or "").partition(":")
    if not name:
        return blame  # It is no exception.
    if message.strip() and len(blame.clue.evidence) == 1:
        return blame  # It is complete.
    for other in candidates:
        clue = other.clue
        is_whole = len(clue.evidence) == 1 and (clue.exception or "").startswith(f"{name}: ")
        is_from_another_rank = clue.speaker != blame.clue.speaker
        if is_whole and clue.frames and is_from_another_rank:
            return other
    return blame


def same_error(one: Clue, other: Clue) -> bool:
    """Return whether two clues have the same words, though ranks may have printed over one another."""
    return gist(one) in letters_of(other.message) or gist(other) in letters_of(one.message)


def gist(clue: Clue) -> str:
    """Return the first letters of a clue's text, by which repeats are known."""
    return letters_of(clue.text)[:_GIST_LENGTH]


def _may_support(clue: Clue, blamed: Clue) -> bool:
    """Return whether a clue is of the right sort to be quoted beside the blamed one, whatever its words are."""
    if clue.kind != blamed.kind or clue.role not in _SUPPORTING_ROLES:
        return False
    if clue.is_warning and blamed.frames:
        return False  # A warning adds nothing to a traceback.
    if clue.is_copy and not blamed.is_copy:
        return False  # A copy is part of SageMaker's report of the failure, which repeats the log.
    is_mere_effect = clue.role == "symptom" and blamed.role == "cause" and clue.at > blamed.at
    return not is_mere_effect
