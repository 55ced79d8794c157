"""Advises on a file that the user has and that was not uploaded with the job's code.

"The upload" is the code that was sent with the job, and the source folder is the user's folder from which
that code came. The other advisers call these functions. A step is one thing that the user must do. It is
None if the job's client (the tool that submitted it) has no way to do that, and the diagnosis then keeps
its old fix. `setting` makes a step from the named text in `wording.toml`. A job that `is_function` runs a
remote function, and not a script.
"""

import os
import re
import shlex

from trainshed.diagnosis.jobs.facts import REQUIREMENTS, JobFacts
from trainshed.diagnosis.jobs.steps import Advice, Step, setting

# Our client says this in a notice, for each reason for which it has left something out.
_LEFT_OUT = re.compile(r"Left out of the source upload \((?P<reason>[^)]+)\): (?P<names>.+)\.")
_IGNORED = "ignored by .gitignore"


def left_behind(facts: JobFacts, path: str) -> Advice | None:
    """Return why the upload lacks a relative path, and how to send it. Return None if that cannot be told."""
    folder = facts.source_folder
    if folder is None or path in facts.upload.names or path.startswith(("/", "..")):
        return None
    if reason := _why_left_out(facts, path):
        summary = f"{facts.users_copy(path)} was left out of the upload ({reason})."
        if reason != _IGNORED:
            return Advice(summary=summary)
        return Advice([setting(facts, "upload_ignored", folder=facts.shown(folder))], summary)
    if facts.exists(f"{folder}/{path}"):
        return _in_source_folder(facts, path)
    for other in (facts.job.spec.options.working_folder, os.path.dirname(folder)):
        if other and facts.exists(f"{other}/{path}"):
            top = path.partition("/")[0]
            return _outside_source_folder(facts, folder, facts.shown(f"{other}/{top}"))
    return None


def install_requirements(facts: JobFacts) -> list[Step | None]:
    """Return the steps after which the job installs the requirements file in its source folder."""
    if facts.is_function:
        return [setting(facts, "name_requirements")]
    steps = []
    if facts.is_model_trainer and not facts.upload.names_requirements:
        steps.append(setting(facts, "name_requirements"))
    if _why_left_out(facts, REQUIREMENTS) == _IGNORED:
        steps.append(setting(facts, "upload_ignored", folder=facts.users_copy(".")))
    else:
        steps += upload_whole_folder(facts)
    return steps


def upload_whole_folder(facts: JobFacts) -> list[Step | None]:
    """Return the step that uploads the script's folder, or no step if the job was given that already."""
    if _is_script_alone(facts) and facts.source_folder:
        return [_upload_folder(facts)]
    return []


def _why_left_out(facts: JobFacts, path: str) -> str | None:
    """Return the reason that our client gave for not uploading a path, or None."""
    for notice in facts.job.spec.options.notices:
        if found := _LEFT_OUT.fullmatch(notice):
            names = re.sub(r" and \d+ more$", "", found["names"]).split(", ")
            # Each name is the path itself or a folder above it: "data/" covers "data/a.csv", and not "database".
            if any(f"{path}/".startswith(f"{name.rstrip('/')}/") for name in names):
                return found["reason"]
    return None


def _in_source_folder(facts: JobFacts, path: str) -> Advice | None:
    """Return the advice for a path beside the script, in a folder that was not uploaded."""
    shown = facts.users_copy(path)
    if facts.is_function:
        return Advice(
            [_upload_folder(facts)], f"{shown} is your own code, and the function was sent without it."
        )
    if _is_script_alone(facts):
        return Advice([_upload_folder(facts)], f"Only {facts.upload.script} was uploaded, without {shown}.")
    return None


def _outside_source_folder(facts: JobFacts, folder: str, path: str) -> Advice:
    """Return the advice for a path outside the source folder: a dependency if the client has those, or a copy."""
    shown = facts.shown(folder)
    summary = f"{path} lies outside the source folder {shown}, so it was not uploaded."
    if step := setting(facts, "add_dependency", path=path, folder=shown, script=facts.upload.script or ""):
        return Advice([step], summary)
    copy = Step(f"Run `cp -r {shlex.quote(path)} {shlex.quote(shown)}/`.")
    return Advice([copy, *upload_whole_folder(facts)], summary)


def _is_script_alone(facts: JobFacts) -> bool:
    # ModelTrainer always uploads a whole folder.
    return facts.upload.names == (facts.upload.script,) and not facts.is_model_trainer


def _upload_folder(facts: JobFacts) -> Step | None:
    return setting(facts, "upload_folder", folder=facts.users_copy("."), script=facts.upload.script or "")
