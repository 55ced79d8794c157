"""Advises on a file that a job could not open.

For a file to read, it looks in the model, the channels, the upload and the submitter's folders, in
that order. For a file to write, it is the folder that is missing.

`sharpen.py` tries the advisers here on a failed job, with the diagnosis that its log gave. Each returns
`Advice` (the steps of a fix, and words for the summary), or None if the failure is not of its kind. "The
upload" is the code that was sent with the job, and a channel is a named input, which the job sees as a
folder. A remote function (`facts.is_function`) gets no advice here.
"""

import posixpath
import re

from trainshed.diagnosis.jobs.advisers import channels
from trainshed.diagnosis.jobs.advisers.uploads import left_behind
from trainshed.diagnosis.jobs.facts import JobFacts, relative_to_code
from trainshed.diagnosis.jobs.steps import Advice, insert_before, replace_path
from trainshed.diagnosis.names import listed, with_same_name
from trainshed.model.diagnosis import Diagnosis
from trainshed.model.plans.processing import PROCESSING_ROOT

_MISSING_PATH = re.compile(
    r"""No such file or directory: b?['"]([^'"]+)"""  # Python's `No such file or directory: 'a.csv'`.
    r"|Error: (\S+) not found"  # NumPy's `OSError: a.csv not found`.
)
_MISSING_FOLDER = re.compile(
    r"Parent directory (\S+) does not exist"  # From torch.save.
    r"|non-existent directory: '([^']+)'"  # From pandas.
)
# Calls in a line of the script. A line that has both kinds is not taken for a write.
_WRITES = re.compile(
    # `open(path, "w")` or `open(path, mode="ab")`.
    r"""\bopen\(.*,\s*(?:mode\s*=\s*)?['"][wax][bt+]*['"]\s*[,)]"""
    # Such as `torch.save(` or `frame.to_csv(`.
    r"|\b(?:save\w*|dump|write_text|write_bytes|to_(?:csv|json|parquet|pickle))\("
)
_READS = re.compile(r"\b(?:read\w*|load\w*|from\w+)\(")


def missing_output_folder(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return the folder to make or the one to use, for a script that wrote into a folder that is not there."""
    folder = _folder_written_to(diagnosis)
    if not folder or folder.startswith("s3:") or facts.is_function:
        return None
    summary = f"The script writes in {folder}, and the job has no such folder."
    outputs = {each.name: each.local_path for each in facts.job.spec.outputs}
    # The fix is to make the folder, unless the script meant an output's folder. The note warns if the files written
    # there would not be kept.
    if any(folder.startswith(f"{each}/") for each in outputs.values()):
        note = ""
    elif outputs and folder.startswith(PROCESSING_ROOT):
        note = f"Its outputs are collected from {', '.join(outputs.values())}."
        meant = outputs.get(posixpath.basename(folder))
        if len(outputs) == 1:
            (meant,) = outputs.values()
        if meant:
            return Advice([replace_path(facts, folder, meant, is_folder=True)], summary, note)
    elif facts.is_processing:
        note = "Only what it writes in an output's folder outlasts the job."
    elif folder.startswith(("/opt/ml/model/", "/opt/ml/output/data/", "/opt/ml/checkpoints")):
        note = ""
    else:
        note = "Only what it writes in SM_MODEL_DIR or SM_OUTPUT_DATA_DIR outlasts the job."
    statement = f"import os; os.makedirs({folder!r}, exist_ok=True)"
    return Advice([insert_before(facts, diagnosis.frame, statement)], summary, note)


def missing_file(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return where the file is that the job could not read, and how to point the job at it."""
    path = _missing_path(diagnosis)
    if not path or facts.is_function:
        return None
    serves_a_model = facts.job.spec.server is not None
    if serves_a_model and "/model/" in path:
        return _in_model(facts, path.partition("/model/")[2])
    if path.startswith("s3://"):
        return Advice(channels.pass_as_channel(facts, path))
    if place := channels.channel_of(facts, path):
        channel, wanted = place
        return channels.file_not_in_channel(diagnosis, facts, channel, wanted)
    relative = relative_to_code(path)
    other_channel = re.search(r"/ml/input/data/([^/]+)", relative)
    if other_channel and not facts.is_processing:
        return Advice([channels.supply_channel(facts, other_channel[1])])
    return (
        _in_a_channel(facts, path)
        or _in_upload(facts, relative)
        or left_behind(facts, relative)
        or _above_source_folder(facts, path)
        or channels.missing_input(facts, relative)
        or _on_users_machine(facts, path)
    )


def _missing_path(diagnosis: Diagnosis) -> str:
    """Return the path that the diagnosis's exception says is not there, or ""."""
    found = _MISSING_PATH.search(diagnosis.exception or "")
    if diagnosis.kind != "data_path" or not found:
        return ""
    return found[1] or found[2]


def _folder_written_to(diagnosis: Diagnosis) -> str:
    """Return the missing folder if the script failed as it wrote a file, or else ""."""
    if found := _MISSING_FOLDER.search(diagnosis.exception or ""):
        return found[1] or found[2]
    line = diagnosis.frame.source if diagnosis.frame else ""
    if _WRITES.search(line) and not _READS.search(line):
        return posixpath.dirname(_missing_path(diagnosis))
    return ""


def _in_model(facts: JobFacts, wanted: str) -> Advice | None:
    """Return the advice for a handler that opened a file which its model does not have."""
    files = [name for name in facts.model_files if not name.startswith("code/")]
    if not files:
        return None
    meant = files[0] if len(files) == 1 else channels.nearest_file(wanted, files)
    note = f"The model holds: {listed(files)}."
    return Advice([replace_path(facts, wanted, meant)] if meant else [], note=note)


def _in_a_channel(facts: JobFacts, path: str) -> Advice | None:
    """Return the advice for a file that a channel has, and that the job looked for elsewhere."""
    for channel, folder in channels.channel_folders(facts).items():
        if same_name := with_same_name(path, channels.files_of(facts, channel)):
            file = same_name[0]
            step = replace_path(facts, path, f"{folder}/{file}")
            if step is None and path.endswith(f"/{file}"):  # The script joins a folder and a name.
                step = replace_path(facts, path.removesuffix(f"/{file}"), folder)
            return Advice([step], note=f"The file is at {folder}/{file}.")
    return None


def _in_upload(facts: JobFacts, wanted: str) -> Advice | None:
    """Return the advice for a file that the upload has in another folder."""
    same_name = with_same_name(wanted, facts.upload.names)
    if not same_name or wanted in same_name:
        return None
    return Advice([replace_path(facts, wanted, same_name[0])])


def _above_source_folder(facts: JobFacts, path: str) -> Advice | None:
    """Return the advice for a path such as ../config.yaml, which leaves the folder that was uploaded."""
    inside = path.removeprefix("../")
    if inside == path or not facts.exists(f"{facts.source_folder}/{path}"):
        return None
    advice = left_behind(facts, inside)
    if advice is None:
        return None
    return advice._replace(steps=[replace_path(facts, path, inside), *advice.steps])


def _on_users_machine(facts: JobFacts, path: str) -> Advice | None:
    """Return the advice for an absolute path that the submitter has, and that the job could not see."""
    if not path.startswith("/") or not facts.exists(path):
        return None
    if facts.on_cluster:
        place = "on a Ray node"
    elif facts.in_container:
        place = "in a container"
    else:
        place = "in a sandbox"
    note = f"{path} is on your machine, but the job ran {place}, where it cannot be seen."
    return Advice(channels.pass_as_channel(facts, path), note=note)
