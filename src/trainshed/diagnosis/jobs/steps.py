"""Puts a fix into words that suit the way in which its job was submitted.

A fix is a list of steps. A step either edits a file, which reads the same for everyone, or changes
a setting of the job. `wording.toml` has the words of each setting for each kind of job and client.

The client is the tool that submitted the job: the trainshed command, our Python API, version 2 or 3 of the
SageMaker SDK, or a direct caller of the API. The same change is a flag for one client and a keyword for
another. The functions in `advisers/` build the steps, and `sharpen.py` turns them into the fix.
"""

import ast
import json
import re
import shlex
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import msgspec

from trainshed.diagnosis.jobs.facts import JobFacts
from trainshed.model.diagnosis import Frame
from trainshed.model.resources import Kind

UNKNOWN_VALUE = "VALUE"  # Stands in a fix for what only the user knows.
_COMMANDS = {
    Kind.TRAINING: "train",
    Kind.PROCESSING: "process",
    Kind.TRANSFORM: "transform",
    Kind.REPLICA: "deploy",
}
# A field of a request, which stands between backticks. The AWS CLI has a flag for each.
_API_FIELD = re.compile(r"`((?:[A-Z][a-z]+)+)`")


class Step(NamedTuple):
    """One thing that the user must do. It has either `text` or `flags`."""

    text: str = ""  # A sentence.
    flags: str = ""  # Flags to add to the trainshed command that submitted the job.


class Advice(NamedTuple):
    """What the job's facts add to a diagnosis."""

    # The new fix. If there is no step, or one is None because it cannot be worded, the old fix stays.
    steps: Sequence[Step | None] = ()
    summary: str = ""  # Replaces the diagnosis's summary.
    note: str = ""  # Is added to the summary.
    kind: str = ""  # Replaces the diagnosis's kind.
    doubt: str = ""  # Says why the cause is only likely, and makes the diagnosis unsure.


def setting(facts: JobFacts, change: str, **values: str) -> Step | None:
    """Return the step that changes a setting of the job, or None if the job's client has no way to do that.

    `change` names a table of `wording.toml`, and `values` fill the $names in its text. The text is chosen by
    the job's type and then by its client, as in:

        [set_hyperparameter.training]
        command = '--hp $name=$value'
    """
    by_type = _wording()[change]
    by_client = by_type.get(_job_type(facts), {})
    if facts.is_trial:
        by_client = by_type.get("tuning", by_client)
    client = _client(facts)
    if client == "python" and client not in by_client:
        client = "v2"  # Our Estimator takes the keywords of SDK v2.
    template = by_client.get(client)
    if template is None:
        return None
    if template.startswith("--"):
        quoted = {name: shlex.quote(value) for name, value in values.items()}
        return Step(flags=Template(template).substitute(quoted))
    if facts.job.spec.options.client == "aws-cli":
        template = _API_FIELD.sub(lambda field: f"`{_as_flag(field[1])}`", template)
    # The values stand between the quotes of a Python or JSON string.
    escaped = {name: json.dumps(value, ensure_ascii=False)[1:-1] for name, value in values.items()}
    return Step(Template(template).substitute(escaped))


def edit(facts: JobFacts, name: str, line: int, old: str, new: str) -> Step:
    """Return the step that replaces some text in one line of an uploaded file."""
    return Step(f"In {facts.users_copy(name)}, line {line}, replace `{old}` with `{new}`.")


def insert_before(facts: JobFacts, frame: Frame | None, statement: str) -> Step | None:
    """Return the step that adds a statement before a frame's line, or None if that is not in the upload."""
    name = facts.uploaded_file_of(frame)
    if frame is None or name is None:
        return None
    line = _start_of_statement(facts.upload.text_of(name), frame.line)
    return Step(f"In {facts.users_copy(name)}, put `{statement}` before line {line}.")


def replace_path(facts: JobFacts, old: str, new: str, *, is_folder: bool = False) -> Step | None:
    """Return the step that replaces a path in the hyperparameter, argument or line of code that spells it out.

    It is None if there is no such place, or more than one line. With `is_folder`, the path may also be the
    start of a longer one.
    """
    # The lookarounds keep `data` from matching within `my-data` or `data.csv`. Only a folder may go on with a
    # slash.
    ending = r"(?![\w.-])" if is_folder else r"(?![\w./-])"
    whole_path = re.compile(rf"(?<![\w.-]){re.escape(old)}{ending}")
    for name, value in facts.hyperparameters.items():
        if whole_path.search(value):
            return setting(facts, "set_hyperparameter", name=name, value=value.replace(old, new))
    for word in facts.job.spec.arguments:
        if whole_path.search(word):
            return setting(facts, "replace_argument", old=word, new=word.replace(old, new))
    places = [
        (name, number)
        for name, number, line in facts.upload.lines()
        if whole_path.search(line.partition("#")[0])
    ]
    if len(places) != 1:
        return None
    name, number = places[0]
    return edit(facts, name, number, old, new)


def fix_in_words(facts: JobFacts, steps: Sequence[Step]) -> str:
    """Return the steps as sentences, of which the last says how to run the job again."""
    sentences = [step.text for step in steps if step.text]
    flags = " ".join(step.flags for step in steps if step.flags)
    ending = _how_to_run_again(facts, flags, has_edits=bool(sentences))
    if sentences:
        ending = f"Then {ending[0].lower()}{ending[1:]}"
    return " ".join([*sentences, ending])


def _how_to_run_again(facts: JobFacts, flags: str, *, has_edits: bool) -> str:
    kind = facts.job.spec.kind
    if facts.is_step:
        return "Upsert the pipeline and start it again."
    if facts.is_function:
        return "Call the function again."
    if _client(facts) != "command":
        if facts.is_trial:
            return "Start the tuning job again."
        return "Deploy the model again." if kind is Kind.REPLICA else "Submit the job again."
    command = "tune" if facts.is_trial else _COMMANDS[kind]
    # A rerun takes the code as it was uploaded, so it would miss an edit.
    if command == "train" and flags and not has_edits and _rerun_can_take(facts, flags):
        return f"Run `trainshed rerun {facts.reference} {flags}`."
    if flags:
        return f"Repeat your `trainshed {command}` command with `{flags}`."
    return f"Repeat your `trainshed {command}` command."


def _rerun_can_take(facts: JobFacts, flags: str) -> bool:
    """Return whether a rerun with these flags would have all that the job needs."""
    # A channel whose source is not in S3, as in `--channel train=./data`.
    if facts.on_cluster and re.search(r"--channel [^\s=]+=(?!s3://)", flags):
        return False  # Only `train` uploads a local channel for the nodes.
    if "--source-dir" in flags:
        # That replaces all the code, so files that came from elsewhere would be lost.
        return all(facts.exists(f"{facts.source_folder}/{name}") for name in facts.upload.names)
    return True


def _start_of_statement(source: str, line: int) -> int:
    """Return the line on which a statement starts, given any of the lines that it spans."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return line
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    return max((each.lineno for each in statements if each.lineno <= line), default=line)


def _job_type(facts: JobFacts) -> str:
    """Return the name that `wording.toml` has for the job's type."""
    if facts.is_function:
        return "function"
    if facts.job.spec.server:
        return "model"
    return "processing" if facts.is_processing else "training"


def _client(facts: JobFacts) -> str:
    """Return the name that `wording.toml` has for the job's client."""
    client = facts.job.spec.options.client
    if facts.is_function:
        return "any"
    if facts.is_model_trainer:
        return "v3"  # Late releases of SDK v2 have the same class.
    if client in ("command", "python", "v2", "v3"):
        return client
    return "api"


def _as_flag(field: str) -> str:
    """Return the AWS CLI's flag for a field: --input-data-config for InputDataConfig."""
    return "--" + "-".join(re.findall("[A-Z][a-z]+", field)).lower()


@cache
def _wording() -> dict[str, Any]:
    return msgspec.toml.decode(Path(__file__).with_name("wording.toml").read_bytes(), type=dict[str, Any])
