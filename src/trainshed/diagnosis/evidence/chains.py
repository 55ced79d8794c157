"""Picks one exception from each chain of them, as a candidate for `ranking.py`.

A chain is what Python prints when an exception is raised while another is being handled:

    KeyError: 'lr'
    During handling of the above exception, another exception occurred:
    ValueError: bad config

Each exception is a `Clue`, and to blame a clue is to choose it as what ended the job. `candidates_in` groups
the clues into chains, drops from each chain the errors that are beside the point, and blames one of the rest.
It goes by the clues' roles, which `clues.py` explains.

A handler is an `except` block, and a fallback is what a handler tries in place of the code that failed.
A user's frame is a frame of a traceback that is not in a library.
"""

import re
from typing import NamedTuple

from trainshed.diagnosis.evidence.clues import Clue
from trainshed.diagnosis.evidence.tracebacks.frames import users_frame

# The file of a frame in the program that submitted the job.
_SDK_FRAME = re.compile(
    r"[/\\]sagemaker[/\\](?!remote_function)"  # `/sagemaker/session.py`. remote_function runs in the job too.
    r"|^In ?\[|^<ipython"  # A notebook's cell: `In[2]` or `<ipython-input-2-9f3a>`
)
# A function's name or a line of source code that cleans up: `shutil.rmtree(folder)`
_CLEAN_UP = re.compile(
    r"rmtree|_delete_tree|clean_?up|tear_?down|__exit__|destroy_process_group|os\.(?:remove|unlink|rmdir)\("
)
_CLEAN_UP_FRAMES = 3  # That pattern is looked for in this many of a traceback's last frames.
# Source code which shows that a handler only reports the error, and tries no fallback.
# The last alternative is a use of the caught exception's variable, as in `notify(err)`.
_REPORTING = re.compile(r"^raise\b|print|log|write|open\(|close\(|\b(?:e|ex|exc|err|error)\b")
# Scripts often catch these on purpose, to try something else.
_OFTEN_EXPECTED = re.compile(r"(?:ModuleNotFound|Import|FileNotFound)Error")


class Blame(NamedTuple):
    """A clue that may have ended the job, and those that belong with it. The ranking chooses one of these."""

    clue: Clue
    # Other clues that the user needs to see: the rest of a chain, or the error that this one led to.
    related: list[Clue]
    # The exceptions of the chain, in the order in which they were raised.
    chain: list[Clue]
    # A different failure that also ended a process, and so might be the cause instead.
    rival: Clue | None = None

    @property
    def last(self) -> Clue:
        """The chain's last exception, which is the one that may have ended the process."""
        return self.chain[-1]


def candidates_in(clues: list[Clue]) -> list[Blame]:
    """Return the clue that each chain puts forward. A clue outside any chain is a chain of one."""
    blames = (_blame_in_chain(_without_side_errors(chain)) for chain in _chains(clues))
    return [blame for blame in blames if blame]


def failed_fallback(blame: Blame) -> Clue | None:
    """Return the chain's last exception if the blamed one was caught, and what was tried next failed in another way."""
    last = blame.last
    if last in (blame.clue, *blame.related):
        return None  # The user is shown it anyway.
    is_new_error = last.is_own_error and last.kind != blame.clue.kind
    if not (last.earlier and is_new_error and last.frames):
        return None
    handler = last.frames[0]  # The traceback of an exception that was raised in a handler starts there.
    return None if _only_reports(handler.source) else last


def cleans_up(clue: Clue) -> bool:
    """Return whether the exception was raised while files or connections were being cleaned up."""
    return any(
        _CLEAN_UP.search(f"{frame.function} {frame.source}") for frame in clue.frames[-_CLEAN_UP_FRAMES:]
    )


def raised_in_launcher(clue: Clue) -> bool:
    """Return whether the exception came from the program that submitted the job, and not from the job."""
    return any(_SDK_FRAME.search(frame.file) for frame in clue.frames)


def raised_in_job(clue: Clue) -> bool:
    """Return whether the traceback passes through a SageMaker job's own folders."""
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
    """Drop a clean-up that failed after the error, or an error that only led the script to its fallback.

    If the last exception is dropped, the one before it is marked with whether the script ended there.
    """
    stop = next((clue for clue in chain if clue.role == "stop"), None)
    if stop:
        chain = chain[: chain.index(stop) + 1]  # What breaks after Ctrl-C is its effect.
    first = chain[0]
    last = chain[-1]
    last_frame = users_frame(last.frames)
    if first is last or not last_frame or not users_frame(first.frames):
        return chain  # The cases below are about two errors that both passed through the user's code.

    # After a symptom, such as a killed worker, a handler may try to save the work and fail too.
    rescue_failed = first.role == "symptom" and len(chain) == 2 and not last_frame.source.startswith("raise")
    clean_up_failed = cleans_up(last) and not cleans_up(first)
    if rescue_failed or clean_up_failed:
        chain[-2].ended_the_script = last.uncaught
        return chain[:-1]

    # The script may have expected the first error, as with an optional import, and then failed in its fallback.
    was_expected = _OFTEN_EXPECTED.match(first.exception or "")
    is_new_error = last.is_own_error and last.kind != first.kind
    if was_expected and is_new_error and not _only_reports(last_frame.source):
        return chain[1:]
    return chain


def _only_reports(source: str) -> bool:
    """Return whether a handler's line only reports the error. That is assumed if the log does not show the line."""
    return not source or bool(_REPORTING.search(source))


def _blame_in_chain(chain: list[Clue]) -> Blame | None:
    """Choose among one chain's exceptions: a known cause, else the user's own error, else any other."""
    return (
        _blame_known_cause(chain)
        or _blame_users_error(chain)
        or _blame_effect(chain)
        or _blame_librarys_error(chain)
    )


def _blame_known_cause(chain: list[Clue]) -> Blame | None:
    """Blame the first exception whose cause a rule knows. A rule that the user has written outranks ours."""
    causes = [clue for clue in chain if clue.role == "cause"]
    if not causes:
        return None
    blamed = next((clue for clue in causes if clue.fits_users_rule), causes[0])
    same_kind = [clue for clue in causes if clue.kind == blamed.kind]
    return Blame(blamed, related=[same_kind[-1]] if len(same_kind) > 1 else [], chain=chain)


def _blame_users_error(chain: list[Clue]) -> Blame | None:
    """Blame the first error that reached the user's code, or the last if the user's own `raise` made that one."""
    general = [clue for clue in chain if clue.role == "general"]
    # An exception that never left a library is one of its internal details.
    in_users_code = [clue for clue in general if users_frame(clue.frames)]
    if not in_users_code:
        return None
    last = in_users_code[-1]
    innermost = last.frames[-1]
    # A library's `raise` does not count, since it may only pass on a worker's exception.
    raised_by_user = users_frame([innermost]) and innermost.source.startswith("raise ")
    blamed = last if raised_by_user else in_users_code[0]
    return Blame(blamed, related=[clue for clue in (general[0], last) if clue is not blamed], chain=chain)


def _blame_effect(chain: list[Clue]) -> Blame | None:
    """Blame the first exception that is the effect of something else, such as a signal or a lost peer."""
    effects = [clue for clue in chain if clue.role in ("symptom", "bystander", "stop")]
    return Blame(effects[0], related=[], chain=chain) if effects else None


def _blame_librarys_error(chain: list[Clue]) -> Blame | None:
    """Blame the last error, in a chain whose errors have no user's frame."""
    general = [clue for clue in chain if clue.role == "general"]
    if not general:
        return None
    if chain[0].is_mere_report and raised_in_launcher(general[-1]):
        return None  # The submitting program failed while it reported the job's failure.
    return Blame(general[-1], related=[general[0]] if len(general) > 1 else [], chain=chain)
