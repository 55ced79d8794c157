"""Adds what is known of one job to a diagnosis: its files, channels, options, signal and memory.

`reader.py` calls `tailor` last, after `wording.py` has filled in the sentences of the rule that fits the error.
"The upload" is the code that was sent with the job. A channel is a named input, such as `train`.
"""

import posixpath
import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from trainshed.diagnosis.answer import processing
from trainshed.diagnosis.names import (
    FILE_SIMILARITY,
    closest,
    listed,
    other_spelling,
    package_of,
    with_same_name,
)
from trainshed.diagnosis.signals import SIGKILL, signal_name, signal_of
from trainshed.diagnosis.text.lines import Line
from trainshed.model.diagnosis import Diagnosis, Facts
from trainshed.model.plans.toolkit import REMOTE_BOOTSTRAP_CHANNEL
from trainshed.model.resources import Kind

_MAX_OPTIONS = 8
_MAX_NAME_LENGTH = 100
_MAX_MESSAGE_LENGTH = 300
# These bound the time that the search for a misspelt file takes.
_MAX_COMPARED_LENGTH = 200
_MAX_COMPARED_FILES = 2000

# scikit-learn's warning. The groups are the version that saved the model, and the one that loads it.
_OTHER_VERSION = re.compile(
    r"Trying to unpickle estimator \w+ from version (\S+) when using version (\S+)\. "
)
_REMOTE_FILE_FIX = (
    "With include_local_workdir=True, @remote sends only the .py files of the working folder. To send others"
    " too, pass custom_file_filter=CustomFileFilter(ignore_name_patterns=[...]) with the names to leave out."
)


def tailor(diagnosis: Diagnosis, lines: Sequence[Line], facts: Facts) -> Diagnosis:
    """Return the diagnosis with the names and figures that belong to this job."""
    error_text = " ".join([diagnosis.exception or "", *(evidence.text for evidence in diagnosis.evidence)])
    summary = [diagnosis.summary]
    fix = [diagnosis.fix]
    if facts.kind is Kind.PROCESSING:
        summary, fix = _for_processing(diagnosis, error_text, facts)
    elif diagnosis.rule == "missing-file" and REMOTE_BOOTSTRAP_CHANNEL in (facts.channels or {}):
        fix = [_REMOTE_FILE_FIX]
    elif diagnosis.kind == "data_path" and not facts.is_server:
        summary += _what_exists(error_text, lines, facts)
        fix = _missing_channel_advice(error_text, lines, facts) or fix
    elif diagnosis.kind == "missing_module" and diagnosis.rule != "aws-only-module":
        fix += _module_advice(error_text, lines, facts)
    elif diagnosis.kind == "bad_arguments":
        fix = _argument_advice(diagnosis, error_text, lines, facts) + fix
    elif diagnosis.kind == "version_clash":
        summary += _pip_warnings(error_text, lines)
        summary += saved_versions(line.text for line in lines)
    elif diagnosis.kind == "entry_point" and facts.source_files is not None:
        summary.append(f"The upload held: {_listed(facts.source_files)}.")
    signal = signal_of(facts)
    if signal and signal_name(signal) not in diagnosis.summary:
        summary.append(f"The process ended on {signal_name(signal)}.")
    if facts.peak_memory_bytes and (diagnosis.kind == "host_oom" or signal == SIGKILL):
        total = f" of {_format_memory(facts.memory_total_bytes)}" if facts.memory_total_bytes else ""
        summary.append(f"Its memory peaked at {_format_memory(facts.peak_memory_bytes)}{total}.")
    if facts.first_failed_host:
        summary.append(f"{facts.first_failed_host} failed first.")
    return replace(diagnosis, summary=_joined(summary), fix=_joined(fix))


def _for_processing(diagnosis: Diagnosis, error_text: str, facts: Facts) -> tuple[list[str], list[str]]:
    """Return the sentences of the summary and of the fix, for a processing job."""
    summary = [diagnosis.summary]
    fix = [processing.FIXES.get(diagnosis.rule or "", diagnosis.fix)]
    if diagnosis.kind == "data_path":
        summary += _what_inputs_hold(error_text, facts)
    elif diagnosis.kind == "missing_module" and (package := package_of(_missing_module(error_text))):
        fix.append(f"The package that supplies it is {package}.")
    if facts.exit_message:
        message = " ".join(facts.exit_message.split())[:_MAX_MESSAGE_LENGTH]
        summary.append(f"Its exit message is: {message}")
        is_explained = diagnosis.verdict == "cause" or signal_of(facts)
        if not is_explained:
            fix = ["Correct what the exit message describes."]
    return summary, fix


def _what_inputs_hold(error_text: str, facts: Facts) -> list[str]:
    """Return sentences on the input whose folder lacks the file in the error, or else on where the inputs are."""
    innermost_first = sorted(facts.channel_folders.items(), key=lambda item: -len(item[1]))
    for name, folder in innermost_first:
        path = re.search(rf"{re.escape(folder)}/([^\s'\"]+)", error_text)
        if path and facts.channels and name in facts.channels:
            return _nearby_files(path[1], facts.channels[name], f"The input {name!r}")
    places = [f"{name} in {folder}" for name, folder in facts.channel_folders.items()]
    return [f"The job's inputs are: {_listed(places)}."]


def saved_versions(lines: Iterable[str]) -> list[str]:
    """Return a sentence with both versions, if scikit-learn has warned that another one saved the model."""
    for line in lines:
        if warning := _OTHER_VERSION.search(line):
            return [f"scikit-learn {warning[1]} saved the model, and {warning[2]} has loaded it."]
    return []


def _joined(sentences: Iterable[str]) -> str:
    """Join the sentences, adding a full stop between two where the first has none, as a quoted error may not."""
    text = ""
    for sentence in sentences:
        if text and sentence:
            text += " " if text.endswith((".", "?", "!")) else ". "
        text += sentence
    return text


def _what_exists(error_text: str, lines: Sequence[Line], facts: Facts) -> list[str]:
    """Return sentences on the files and channels that the job has, near the one that it missed."""
    # The groups are the channel and the path in it, as in `/opt/ml/input/data/train/a.csv`.
    path = re.search(r"/ml/input/data/([^/\s'\"]+)/?([^\s'\"]*)", error_text)
    if facts.channels is not None and path and path[1] in facts.channels:
        return _nearby_files(path[2], facts.channels[path[1]], f"Channel {path[1]!r}")
    notes = []
    missing = re.search(r"'([^']+)'", error_text)
    if missing:
        # An error that mentions SM_ may quote a variable, such as 'SM_CHANNEL_TRAIN', in place of a file.
        notes = _where_else(missing[1], facts, may_be_in_upload="SM_" not in error_text)
    names = _channel_names(lines, facts)
    if names is not None:
        described = [f"{name} (SM_CHANNEL_{name.upper()})" for name in names]
        notes.append(
            f"The job's channels are: {_listed(described)}." if names else "The job has no channels."
        )
    return notes


def _missing_channel_advice(error_text: str, lines: Sequence[Line], facts: Facts) -> list[str]:
    """Return the fix for a path in a channel that the job is known not to have, or else nothing."""
    # The lookahead refuses a name with a dot, such as `/opt/ml/input/data/train.csv`, which may be a file.
    path = re.search(r"/ml/input/data/([\w-]+)(?![\w.-])", error_text)
    names = _channel_names(lines, facts)
    if not path or names is None or path[1] in names:
        return []
    notes = [f"Give the job a channel named `{path[1]}`, as in fit({{'{path[1]}': 's3://BUCKET/PREFIX'}})."]
    if names:
        notes.append(f"Or have the script read a channel that it has, such as /opt/ml/input/data/{names[0]}.")
    return notes


def _where_else(path: str, facts: Facts, *, may_be_in_upload: bool) -> list[str]:
    """Return sentences on the upload's files near `path`, and on channels that have a file of its name."""
    notes = []
    # Remove the folder of the job's code, such as `/opt/ml/code/`, or a leading "./".
    relative = re.sub(r"^.*/(?:ml|data)/code/|^\./", "", path)
    is_relative = relative != "" and not relative.startswith(("/", "s3:"))
    if may_be_in_upload and is_relative and facts.source_files is not None:
        notes = _nearby_files(relative, facts.source_files, "The upload")
    for name, files in (facts.channels or {}).items():
        if same := with_same_name(path, files):
            notes.append(f"Channel {name!r} has {same[0]}.")
    return notes


def _nearby_files(wanted: str, files: Sequence[str], place: str) -> list[str]:
    """Return sentences that list `files`, the nearest to `wanted` first, and guess which was meant.

    `place` names where the files are, as the subject of a sentence.
    """
    if not files:
        return [f"{place} is empty."]
    alike = with_same_name(wanted, files)
    if not alike:
        misspelt = closest(wanted[:_MAX_COMPARED_LENGTH], files[:_MAX_COMPARED_FILES], FILE_SIMILARITY)
        alike = [misspelt] if misspelt else []
    folder = posixpath.dirname(wanted)
    nearest_first = sorted(files, key=lambda file: (file not in alike, posixpath.dirname(file) != folder))
    guess = [f"Did you mean {alike[0]}?"] if alike and alike[0] != wanted else []
    return [f"{place} holds: {_listed(nearest_first)}.", *guess]


def _channel_names(lines: Sequence[Line], facts: Facts) -> list[str] | None:
    """Return the job's channels, from the facts or else from the log. It is None if neither lists them."""
    if facts.channels is not None:
        return list(facts.channels)
    line = next((line.text for line in lines if line.text.startswith("SM_CHANNELS=[")), None)
    return None if line is None else re.findall(r'"([\w.-]+)"', line.partition("]")[0])


def _missing_module(error_text: str) -> str:
    """Return the top-level module that could not be imported, or "" if the error names none."""
    found = re.search(r"No module named '?(\w+)", error_text)
    return found[1] if found else ""


def _module_advice(error_text: str, lines: Sequence[Line], facts: Facts) -> list[str]:
    """Return sentences on why the job's upload did not supply a missing module."""
    name = _missing_module(error_text)
    notes = []
    if facts.source_files is not None:
        files = facts.source_files
        own = [file for file in files if name and re.search(rf"/{name}(?:\.py$|/)", file)]
        misplaced = [file for file in files if file.endswith("/requirements.txt")]
        if own:
            notes.append(f"The upload has {own[0]}, but imports start from the top of source_dir.")
        if "requirements.txt" not in files and misplaced:
            notes.append(f"{misplaced[0]} was not installed, because it is not at the top.")
        notes.append(f"The upload held: {_listed(sorted(files, key=lambda file: file.count('/')))}.")
    elif _mentions(lines, "Invoking user script") and not _mentions(lines, "requirements.txt"):
        notes.append("The log shows no `pip install -r requirements.txt` step, so no such file was found.")
    return notes


def _mentions(lines: Sequence[Line], text: str) -> bool:
    return any(text in line.text for line in lines)


def _argument_advice(diagnosis: Diagnosis, error_text: str, lines: Sequence[Line], facts: Facts) -> list[str]:
    """Return sentences that compare the rejected options with those in the script's usage message."""
    notes = []
    usage = next((index for index, line in enumerate(lines) if line.text.startswith("usage: ")), len(lines))
    # The options in argparse's usage message, such as `[--epochs EPOCHS]`. It is taken to end within 60 lines.
    known = re.findall(
        r"(?:\[|\s)(--[\w-]+)",
        " ".join(line.text for line in lines[usage : usage + 60]).partition("error:")[0],
    )
    named = re.findall(r"--[\w-]+", error_text)[:_MAX_OPTIONS]
    unrecognized = named if "unrecognized" in error_text else []
    for option in unrecognized:
        twin = other_spelling(option, known)
        if twin and twin != option:
            notes.append(f"The job passed {option}, and the script spells it {twin}.")
        elif option == "--model_dir" and diagnosis.platform in ("sagemaker", "trainshed"):
            notes.append("The TensorFlow estimator adds --model_dir: accept it, or pass model_dir=False.")
    # With no option named, as in `unrecognized arguments: True`, only a switch's value was left over.
    if re.search(r"unrecognized arguments:.* (?:True|False)\b", error_text) and not named:
        notes.append("A switch (action='store_true') was given a value: make it take one.")
    if facts.hyperparameters is not None and "required" in error_text:
        given = [name for name in facts.hyperparameters if not name.startswith("sagemaker_")]
        notes.append(f"The job's hyperparameters are: {_listed(given)}.")
    return notes


def _pip_warnings(error_text: str, lines: Sequence[Line]) -> list[str]:
    """Return pip's warning of a conflict, if it names a package that is in the error."""
    for line in lines:
        if "but you" not in line.text:
            continue
        # As in `numba 0.57 requires numpy<1.25, but you have numpy 2.0`. The groups are the two packages.
        conflict = re.search(
            r"([\w.-]{1,60}) \S+ (?:requires|has requirement) \S+, but you(?:'ll)? have ([\w.-]+) \S+",
            line.text,
        )
        if conflict and any(name.replace("-", "_") in error_text for name in conflict.groups()):
            return [f"pip warned on line {line.number}: {conflict[0]}."]
    return []


def _listed(names: Iterable[str]) -> str:
    return listed(name[:_MAX_NAME_LENGTH] for name in names)


def _format_memory(size_bytes: int) -> str:
    """Return a size in binary units, as instance types give their memory."""
    return f"{size_bytes / 2**30:.1f} GiB" if size_bytes >= 2**30 else f"{size_bytes / 2**20:.0f} MiB"
