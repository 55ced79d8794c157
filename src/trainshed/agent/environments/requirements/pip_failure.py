"""Turns the log of a failed `pip install` into the job's error, with a reason and a hint. installer.py uses it."""

import re
from pathlib import Path

from trainshed.agent.environments.pip_settings import CODEARTIFACT, LOGIN_IN_URL, PipSettings
from trainshed.agent.environments.requirements.parser import Requirements
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed

_MAX_QUOTED_CHARACTERS = 400
_MAX_NAMED_PACKAGES = 10
_DISK_FULL = "the disk is full"
# What pip's log says when it gives up, the most telling first. Each pattern comes with the reason to give the user,
# which `str.format` fills with the pattern's groups.
_FAILURES = (
    (r"No space left on device", _DISK_FULL),
    (r"Invalid requirement: ('.*?'|\".*?\")", "{} is not a valid requirement"),
    (r"Cannot install (.+) because these package versions have conflicting", "the versions of {} conflict"),
    (r"No matching distribution found for (.+)", "no version of {} was found"),
    # Such as `Failed building wheel for lxml`, but not `Failed to build installable wheels`, which names no
    # package.
    (r"(?:Failed building wheel for|Failed to build '?)(?!installable) ?([^\s']+)", "{} could not be built"),
    (r"Hashes are required in --require-hashes mode", "a requirement lacks its hash"),
    # pip names the package on the next line, after four spaces.
    (r"THESE PACKAGES DO NOT MATCH THE HASHES.*\n.*? {4}(\S+)", "the hash of {} does not match"),
)
# A hint for a job with network isolation. installer.py gives it too.
SUPPLY_A_WHEEL = "Make a wheel with `pip wheel`, put it in the source folder, and name it in the file."
# A hint for a job that sets the variable for AWS CodeArtifact, which is a private package index.
_NAME_THE_REPOSITORY = (
    f"{CODEARTIFACT} names a repository on AWS, which a job here cannot log in to."
    " Give its address in PIP_INDEX_URL, or unset the variable to use PyPI."
)


def pip_failure(
    log: Path,
    file_name: str,
    requirements: Requirements,
    settings: PipSettings,
    *,
    index_unreachable: bool,
    network_isolation: bool,
) -> AttemptFailed:
    """Return the error for a failed pip run, with the reason that its log gives.

    `file_name` is the name of the requirements file, and `requirements` is what that file asks for.
    """
    text = log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""
    # Remove the time stamp that starts each line of pip's log.
    messages = re.sub(r"^\d{4}-\S+ ", "", text, flags=re.M)
    reason = fit_for_message(_reason_in(messages, requirements))
    kind = EndingKind.INSTALL_FAILED
    if reason == _DISK_FULL:
        kind = EndingKind.DISK_FULL
        hint = "Free some space; `trainshed gc` removes unused environments."
    elif index_unreachable:
        hint = "The package index is out of reach: check the network."
    elif settings.variables.get(CODEARTIFACT):
        hint = _NAME_THE_REPOSITORY
    elif network_isolation:
        hint = f"With network isolation, only wheels are fetched. {SUPPLY_A_WHEEL}"
    else:
        hint = "The installer's output is in the job's log."
    return AttemptFailed(f"{file_name} could not be installed: {reason}.", hint, kind)


def fit_for_message(text: str) -> str:
    """Return the text cut short, with the login hidden in any URL such as `https://user:password@host`."""
    return LOGIN_IN_URL.sub("://****@", text)[:_MAX_QUOTED_CHARACTERS]


def _reason_in(messages: str, requirements: Requirements) -> str:
    """Return why pip failed, from the messages of its log."""
    for pattern, template in _FAILURES:
        if found := re.search(pattern, messages):
            return template.format(*found.groups())
    return _unknown_reason(messages, requirements)


def _unknown_reason(messages: str, requirements: Requirements) -> str:
    """Return a reason that names the last package that pip began to work on, and quotes pip's first error."""
    started = re.findall(r"^(?:Collecting|Processing|Obtaining) (\S+)", messages, re.M)
    subject = started[-1] if started else ", ".join(requirements.packages[:_MAX_NAMED_PACKAGES])
    # `ERROR: Exception:` says nothing. It is only the heading of a traceback.
    errors = re.findall(r"^\s*(?:ERROR|error): (?!Exception:)(.+)", messages, re.M)
    if errors:
        return f"pip failed on {subject}: {errors[0].rstrip('.')}"
    return f"pip failed on {subject}"
