"""Advises on a channel or a file that a job looked for and did not have."""

import difflib
import posixpath
import re
from collections.abc import Sequence

from trainshed.diagnosis.jobs.facts import JobFacts, data_channels
from trainshed.diagnosis.jobs.steps import Advice, Step, respell, setting
from trainshed.diagnosis.jobs.uploads import left_behind
from trainshed.model.diagnosis import Diagnosis

_CHANNELS_ROOT = "/opt/ml/input/data"
_UNKNOWN_PLACE = "PATH_OR_URI"  # Stands in a fix for what only the user knows.
_MISSING_PATH = re.compile(r"""No such file or directory: b?['"]([^'"]+)|Error: (\S+) not found""")
_CODE_FOLDER = re.compile(r"^(?:.*/ml/(?:input/data/|processing/input/)?code/|\./)")
_CHANNEL_VARIABLE = re.compile(r"SM_CHANNEL_([A-Z0-9_]+)")
_WRITES = re.compile(r"""open\(.*['"][wax]b?['"]|\b(?:save\w*|dump|to_\w+)\(""")
_TYPO_SIMILARITY = 0.75


def missing_channel(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return the channel to add or rename, for a script that read the variable of one that the job lacks."""
    if facts.is_processing or facts.job.spec.server:
        return None
    if diagnosis.rule == "no-such-channel":
        wanted = _CHANNEL_VARIABLE.findall(diagnosis.exception or "")
    elif diagnosis.rule == "path-is-none":
        wanted = [
            name for name in _channels_read(facts) if name.lower() not in _lower(data_channels(facts.job))
        ]
    else:
        return None
    if len(wanted) != 1:
        return None
    return Advice([_supply_channel(facts, wanted[0].lower())])


def missing_file(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return where the file is that the job could not open, and how to point the job at it."""
    found = _MISSING_PATH.search(diagnosis.exception or "")
    if diagnosis.kind != "data_path" or not found or facts.is_function:
        return None
    path = found[1] or found[2]
    if diagnosis.rule == "no-output-folder" or (diagnosis.frame and _WRITES.search(diagnosis.frame.source)):
        return _no_folder_to_write_in(diagnosis, facts, path)
    if facts.job.spec.server and "/model/" in path:
        return _in_model(facts, path.partition("/model/")[2])
    if path.startswith("s3://"):
        return Advice(_as_channel(facts, path))
    for name, folder in _channel_folders(facts).items():
        # Without a sandbox, /opt/ml lies in another folder.
        _, is_inside, inside = path.partition(f"{folder.removeprefix('/opt')}/")
        if is_inside:
            return _in_channel(facts, name, inside)
    relative = _CODE_FOLDER.sub("", path)
    other_channel = re.search(r"/ml/input/data/([^/]+)", relative)
    if other_channel and not facts.is_processing:
        return Advice([_supply_channel(facts, other_channel[1])])
    return (
        _in_another_folder(facts, path)
        or _in_upload(facts, relative)
        or left_behind(facts, relative)
        or _above_source_folder(facts, path)
        or _on_users_machine(facts, path)
    )


def _supply_channel(facts: JobFacts, name: str) -> Step | None:
    """Return the step that gives the job a channel: by renaming one that is not read, or else by adding it."""
    read = _lower(_channels_read(facts))
    unread = {each: uri for each, uri in data_channels(facts.job).items() if each.lower() not in read}
    # Channels called train and training are the same thing. Test data is never a stand-in for other data.
    alike = difflib.get_close_matches(name, list(unread), n=1, cutoff=0.6)
    if alike or list(unread) == ["training"]:  # A bare fit(uri) makes the channel `training`.
        old = alike[0] if alike else "training"
        return setting(facts, "rename_channel", old=old, new=name, uri=unread[old])
    earlier = data_channels(facts.last_success) if facts.last_success else {}
    return setting(facts, "set_channel", name=name, uri=earlier.get(name, _UNKNOWN_PLACE))


def _channels_read(facts: JobFacts) -> list[str]:
    """Return the names, in capitals, of the channels whose variables the uploaded code mentions."""
    code = "\n".join(map(facts.upload.text_of, facts.upload.texts))
    return list(dict.fromkeys(_CHANNEL_VARIABLE.findall(code)))


def _lower(names: Sequence[str] | dict[str, str]) -> set[str]:
    return {name.lower() for name in names}


def _channel_folders(facts: JobFacts) -> dict[str, str]:
    """Return the folder in the job of each channel that holds data, the innermost first."""
    folders = {
        each.name: each.local_path or f"{_CHANNELS_ROOT}/{each.name}"
        for each in facts.job.spec.channels
        if each.name in data_channels(facts.job)
    }
    return dict(sorted(folders.items(), key=lambda item: -len(item[1])))


def _files_of(facts: JobFacts, channel: str) -> tuple[str, ...]:
    return facts.job.staged.channels.get(channel, ()) if facts.job.staged else ()


def _in_channel(facts: JobFacts, channel: str, wanted: str) -> Advice | None:
    """Return the advice for a path in a channel's folder. `wanted` is relative to that."""
    meant = _nearest(wanted, _files_of(facts, channel))
    if meant is None:
        return None
    if meant.endswith(f"/{wanted}") and not facts.is_processing:
        subfolder = meant.removesuffix(wanted)
        uri = data_channels(facts.job)[channel].rstrip("/")
        if all(file.startswith(subfolder) for file in _files_of(facts, channel)):
            return Advice([setting(facts, "set_channel", name=channel, uri=f"{uri}/{subfolder}")])
    return Advice([respell(facts, wanted, meant)])


def _in_another_folder(facts: JobFacts, path: str) -> Advice | None:
    """Return the advice for a file that a channel has, and that the job looked for elsewhere."""
    for channel, folder in _channel_folders(facts).items():
        for file in _files_of(facts, channel):
            if posixpath.basename(file) != posixpath.basename(path):
                continue
            step = respell(facts, path, f"{folder}/{file}")
            if step is None and path.endswith(f"/{file}"):  # The script joins a folder and a name.
                step = respell(facts, path.removesuffix(f"/{file}"), folder)
            return Advice([step], note=f"The file is at {folder}/{file}.")
    return None


def _in_upload(facts: JobFacts, wanted: str) -> Advice | None:
    same_name = [
        name for name in facts.upload.names if posixpath.basename(name) == posixpath.basename(wanted)
    ]
    if not same_name or wanted in same_name:
        return None
    return Advice([respell(facts, wanted, same_name[0])])


def _in_model(facts: JobFacts, wanted: str) -> Advice | None:
    files = [name for name in facts.model_files if not name.startswith("code/")]
    if not files:
        return None
    meant = files[0] if len(files) == 1 else _nearest(wanted, files)
    note = f"The model holds: {', '.join(files[:8])}{', and more' if files[8:] else ''}."
    return Advice([respell(facts, wanted, meant)] if meant else [], note=note)


def _above_source_folder(facts: JobFacts, path: str) -> Advice | None:
    inside = path.removeprefix("../")
    if inside == path or not facts.exists(f"{facts.source_folder}/{path}"):
        return None
    advice = left_behind(facts, inside)
    if advice is None:
        return None
    return advice._replace(steps=[respell(facts, path, inside), *advice.steps])


def _no_folder_to_write_in(diagnosis: Diagnosis, facts: JobFacts, path: str) -> Advice | None:
    folder = posixpath.dirname(path)
    name = _CODE_FOLDER.sub("", diagnosis.frame.file) if diagnosis.frame else ""
    if not folder or path.startswith("s3:") or diagnosis.frame is None or name not in facts.upload.names:
        return None
    statement = f"import os; os.makedirs({folder!r}, exist_ok=True)"
    step = Step(f"In {facts.users_copy(name)}, put `{statement}` before line {diagnosis.frame.line}.")
    summary = f"The script writes to {path}, and the job has no folder {folder}."
    if path.startswith("/opt/ml/"):
        return Advice([step], summary)
    kept = "an output's folder" if facts.is_processing else "SM_MODEL_DIR or SM_OUTPUT_DATA_DIR"
    return Advice([step], summary, f"Only what it writes in {kept} outlasts the job.")


def _on_users_machine(facts: JobFacts, path: str) -> Advice | None:
    if not path.startswith("/") or not facts.exists(path):
        return None
    if facts.on_cluster:
        place = "on a Ray node"
    elif facts.in_container:
        place = "in a container"
    else:
        place = "in a sandbox"
    note = f"{path} is on your machine, but the job ran {place}, where it cannot be seen."
    return Advice(_as_channel(facts, path), note=note)


def _as_channel(facts: JobFacts, path: str) -> list[Step | None]:
    """Return the steps that pass a local file or an object as a channel, and have the script open it there."""
    channel = "extra" if "data" in data_channels(facts.job) else "data"
    folder = f"{_CHANNELS_ROOT}/{channel}"
    if path.startswith("s3://"):
        passing = setting(facts, "set_channel", name=channel, uri=path)
    else:
        passing = setting(facts, "pass_local_file", name=channel, path=path)
    return [respell(facts, path, f"{folder}/{posixpath.basename(path)}"), passing]


def _nearest(wanted: str, files: Sequence[str]) -> str | None:
    """Return the file that has the wanted name in another folder, or else one whose name is nearly the same."""
    same_name = [file for file in files if posixpath.basename(file) == posixpath.basename(wanted)]
    # Files that are numbered, such as part-7, do not stand in for each other.
    unnumbered = [file for file in files if re.findall(r"\d+", file) == re.findall(r"\d+", wanted)]
    found = same_name or difflib.get_close_matches(wanted, unnumbered, n=1, cutoff=_TYPO_SIMILARITY)
    return found[0] if found and found[0] != wanted else None
