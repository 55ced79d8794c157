"""Lists what differs between a failed job and the last job of its script that worked.

A caller with any access key may ask for this list. Only the job's submitter and the service's owner get the
private parts: lines of code, packages, arguments, and the names of the submitting shell's variables.
Nobody gets a variable's value.
"""

import difflib
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from trainshed.diagnosis.jobs.facts import UploadedCode, data_channels, users_hyperparameters
from trainshed.diagnosis.names import listed
from trainshed.model.diagnosis import Change
from trainshed.model.jobs.job import Job
from trainshed.model.plans.secret_mask import HIDDEN, SecretMask

_MAX_CHANGES_PER_PART = 10  # A part is one sort of change, such as code, hyperparameters or data.
_MAX_DIFF_LINES_SHOWN = 12
_MAX_FILE_LINES = 5000  # Comparing longer files may take seconds.
_MAX_TEXT_LENGTH = 160
_MAX_FILES_NAMED = 3
_SECRET_WORD = r"(?:token|secret|passw(?:or)?d|credentials?|(?:api|access|secret|private)[_-]?key)"
# A name that suggests a secret, and what is assigned to it or follows it as an option's value.
_SECRET_SETTING = re.compile(
    rf"""(?i)({_SECRET_WORD}['"\]]*\s*[:=]"""  # As in `api_key = abc` or `env["HF_TOKEN"] = abc`.
    rf"|--[\w-]*{_SECRET_WORD} )"  # As in `--hf-token abc`.
    r".+"  # The rest of the line is hidden, and the group is kept.
)
# The SDKs name these after the job, so they differ every time.
_PER_JOB_VARIABLES = ("SAGEMAKER_SUBMIT_DIRECTORY", "REMOTE_FUNCTION_SECRET_KEY")


class _Difference(NamedTuple):
    text: str  # What differs, in a few words.
    diff: tuple[str, ...] = ()  # For code, the lines of a diff.


def list_changes(
    before: Job, now: Job, code_before: UploadedCode, code_now: UploadedCode, *, private: bool
) -> list[Change]:
    """Return the differences, with secrets hidden. `private` adds those that SageMaker's Describe calls omit."""
    masks = [SecretMask(job.spec, job.spec.options.caller_variables) for job in (before, now)]

    def clean(text: str) -> str:
        for mask in masks:
            text = mask.text(text)
        return _SECRET_SETTING.sub(rf"\1 {HIDDEN}", text)[:_MAX_TEXT_LENGTH]

    parts = {
        "code": _code(code_before, code_now, with_lines=private),
        "hyperparameter": _values(_hyperparameters(before), _hyperparameters(now)),
        "variable": _names(_variables(before, private), _variables(now, private)),
        "setting": _values(_settings(before, private), _settings(now, private)),
        "data": _data(before, now),
    }
    if private and before.packages and now.packages:
        parts["package"] = _values(before.packages, now.packages)
    changes: list[Change] = []
    for part, differences in parts.items():
        changes += _first_few(part, list(differences), clean)
    return changes


def _first_few(part: str, found: list[_Difference], clean: Callable[[str], str]) -> Iterator[Change]:
    """Yield the first differences of a part, each passed through `clean`, and then a count of the rest."""
    for text, diff in found[:_MAX_CHANGES_PER_PART]:
        yield Change(part, clean(text), tuple(map(clean, diff)))
    if len(found) > _MAX_CHANGES_PER_PART:
        yield Change(part, f"and {len(found) - _MAX_CHANGES_PER_PART} more")


def _values(before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[_Difference]:
    """Yield the values that differ, and then those that only one job has."""
    for name in sorted(before.keys() & now.keys()):
        if before[name] != now[name]:
            yield _Difference(f"{name}: {before[name]} -> {now[name]}")
    for name in sorted(now.keys() - before.keys()):
        yield _Difference(f"{name}: {now[name]} (new)")
    for name in sorted(before.keys() - now.keys()):
        yield _Difference(f"{name}: {before[name]} (gone)")


def _names(before: Mapping[str, object], now: Mapping[str, object]) -> Iterator[_Difference]:
    """Yield the names that are new, gone or changed, without their values."""
    for name in sorted(before.keys() | now.keys()):
        if name not in before:
            yield _Difference(f"{name} (new)")
        elif name not in now:
            yield _Difference(f"{name} (gone)")
        elif before[name] != now[name]:
            yield _Difference(f"{name} (changed)")


def _code(before: UploadedCode, now: UploadedCode, *, with_lines: bool) -> Iterator[_Difference]:
    """Yield the files whose text has changed, and then those that are new or gone."""
    if not before.names or not now.names:
        return
    for name in sorted(before.texts.keys() & now.texts.keys()):
        if before.texts[name] != now.texts[name]:
            diff = _diff(before.text_of(name), now.text_of(name)) if with_lines else ()
            yield _Difference(f"{name} (changed)", diff)
    yield from _names(dict.fromkeys(before.names), dict.fromkeys(now.names))


def _diff(before: str, now: str) -> tuple[str, ...]:
    """Return the first lines of a unified diff, without its two lines of file names."""
    old_lines = before.splitlines()
    new_lines = now.splitlines()
    if max(len(old_lines), len(new_lines)) > _MAX_FILE_LINES:
        return ()
    lines = list(islice(difflib.unified_diff(old_lines, new_lines, n=0, lineterm=""), 2, None))
    if len(lines) > _MAX_DIFF_LINES_SHOWN:
        return (*lines[:_MAX_DIFF_LINES_SHOWN], f"... and {len(lines) - _MAX_DIFF_LINES_SHOWN} more lines")
    return tuple(lines)


def _hyperparameters(job: Job) -> dict[str, str]:
    # TensorFlow's model_dir, for one, has the job's name in it.
    return {name: value.replace(job.name, "JOB") for name, value in users_hyperparameters(job).items()}


def _variables(job: Job, private: bool) -> dict[str, str]:
    variables = dict(job.spec.options.caller_variables or {}) if private else {}
    variables |= job.spec.variables
    for container in job.spec.server.containers if job.spec.server else ():
        variables |= container.variables
    return {name: value for name, value in variables.items() if name not in _PER_JOB_VARIABLES}


def _settings(job: Job, private: bool) -> dict[str, str]:
    spec = job.spec
    settings = {
        "image": spec.image.rpartition("/")[2],
        "instances": ", ".join(f"{group.count} x {group.instance_type}" for group in spec.instance_groups),
        "network isolation": "on" if spec.network_isolation else "off",
    }
    if job.environment:
        # Of a description such as `Python VERSION at PATH: why it was chosen.`, the reason is left out.
        settings["environment"] = job.environment.description.partition(": ")[0]
    if spec.batch:
        settings["content type"] = spec.batch.content_type or "none"
        settings["split type"] = spec.batch.split.value
        settings["input filter"] = spec.batch.processing.input_filter
    if spec.server and (model := spec.server.containers[0].data):
        settings["model"] = str(model.location)
    # A job with an `output_path` saves a model. It may be a remote function, whose arguments are the SDK's
    # own and name the job, so they differ every time.
    if private and spec.arguments and spec.output_path is None:
        settings["arguments"] = " ".join(spec.arguments)
    return settings


def _data(before: Job, now: Job) -> Iterator[_Difference]:
    """Yield the channels that are elsewhere, new or gone, and then those whose files differ."""
    uris_before = {name: uri.replace(before.name, "JOB") for name, uri in data_channels(before).items()}
    uris_now = {name: uri.replace(now.name, "JOB") for name, uri in data_channels(now).items()}
    yield from _values(uris_before, uris_now)
    # `staged` records the files that were put in a job's channels before it started.
    if before.staged is None or now.staged is None:
        return
    for name in sorted(uris_before.keys() & uris_now.keys()):
        # For a local folder, it has each file's size and time. For another channel, it has only the names.
        files_before = before.staged.folders.get(name) or dict.fromkeys(before.staged.channels.get(name, ()))
        files_now = now.staged.folders.get(name) or dict.fromkeys(now.staged.channels.get(name, ()))
        files = [text for text, _ in _names(files_before, files_now)]
        is_same_place = data_channels(before)[name] == data_channels(now)[name]
        has_new_content = before.staged.channel_versions.get(name) != now.staged.channel_versions.get(name)
        if files:
            yield _Difference(f"{name}: {listed(files, _MAX_FILES_NAMED)}")
        elif is_same_place and has_new_content:
            yield _Difference(f"{name}: its files have changed")
