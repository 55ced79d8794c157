"""Advises on a job's channels: one that is missing or misnamed, or one that lacks the file that was asked for.

A channel is a named input that the job sees as a folder: `train` lies in /opt/ml/input/data/train, and the
variable SM_CHANNEL_TRAIN holds that path. Here "channel" also means an input of a processing job.

`sharpen.py` tries `missing_channel`, `channel_opened_as_file` and `no_items_found` on a failed job. The other
advisers call the rest. `Advice` holds the steps of a fix and words for the summary, and None means that there is no
advice for this failure. A step is None if it cannot be put into words for this job, and the general fix then stays.
"""

import posixpath
import re
import shlex
from collections.abc import Sequence

from trainshed.diagnosis.jobs.facts import JobFacts, data_channels
from trainshed.diagnosis.jobs.steps import Advice, Step, edit, insert_before, replace_path, setting
from trainshed.diagnosis.names import FILE_SIMILARITY, closest, listed, with_same_name
from trainshed.model.diagnosis import Diagnosis, Frame
from trainshed.model.jobs.events import MAX_STAGED_NAMES
from trainshed.model.plans.processing import PROCESSING_ROOT

_TRAINING_ROOT = "/opt/ml/input/data"
_UNKNOWN_PLACE = "PATH_OR_URI"  # Stands in a fix for what only the user knows.
# A dash in a channel's name stays in its variable, as in SM_CHANNEL_RAW-DATA.
_CHANNEL_VARIABLE = re.compile(r"SM_CHANNEL_([A-Z0-9_]+(?:-[A-Z0-9_]+)*)")
# A call such as open(args.train) or read_csv(os.environ["X"], sep=";"), and its first argument.
_OPENING_CALL = re.compile(r"\b(?:open|read_\w+|load\w*)\((?P<path>[\w.]+(?:\[[^\]]+\])?)[,)]")
_LISTS_A_FOLDER = re.compile(r"\b(?:i?glob|listdir|iterdir|scandir)\(")
_ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar", ".zip")
# How much of two names must agree, from 0 to 1, for one to count as a misspelling of the other.
_CHANNEL_SIMILARITY = 0.6  # `train` is like `training`, and `test` is like neither.


def missing_channel(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return the channel to add or rename, for a script that read the variable of one that the job lacks."""
    if facts.is_processing or facts.job.spec.server:
        return None  # This advice is for training jobs, and not for processing jobs or model servers.
    if diagnosis.rule == "no-such-channel":  # A KeyError, which names the variable.
        wanted = [name.lower() for name in _CHANNEL_VARIABLE.findall(diagnosis.exception or "")]
    elif diagnosis.rule == "path-is-none":  # As after os.environ.get(), so only the code shows the variable.
        given = {name.lower() for name in data_channels(facts.job)}
        wanted = [name for name in _channels_read(facts) if name not in given]
    else:
        return None
    if len(wanted) != 1:
        return None
    return Advice([supply_channel(facts, wanted[0])])


def channel_opened_as_file(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return the file to open, for a script that opened the folder of a channel."""
    # As in `IsADirectoryError: [Errno 21] Is a directory: '/opt/ml/input/data/train/'`.
    found = re.match(r"IsADirectoryError: .*'(.+?)/?'", diagnosis.exception or "")
    if not found:
        return None
    opened = found[1]
    place = channel_of(facts, opened)
    if place is None:
        return None
    channel, subfolder = place
    if subfolder:
        return None
    files = files_of(facts, channel)
    summary = (
        f"A channel is always a folder, and the script opened {opened} as a file. It holds: {listed(files)}."
    )
    if len(files) != 1:
        return Advice([Step(f"Have the script join a file's name to {opened}.")], summary=summary)
    return Advice([_open_only_file(facts, diagnosis.frame, folder=opened, file=files[0])], summary=summary)


def no_items_found(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return the subfolder to pass, for a script that listed a channel whose files all lie deeper."""
    code = _all_code(facts)
    got_no_items = diagnosis.rule == "nothing-there"  # An error such as "need at least one array".
    if not got_no_items or not _LISTS_A_FOLDER.search(code):
        return None
    for channel in data_channels(facts.job):
        subfolder = _subfolder_with_all_files(facts, channel)
        if subfolder and subfolder not in code:
            note = f"All files of the channel {channel} lie in its subfolder {subfolder}."
            doubt = "The log does not show where the script looked for its items."
            return Advice([_point_at(facts, channel, subfolder)], note=note, kind="data_path", doubt=doubt)
    return None


def file_not_in_channel(diagnosis: Diagnosis, facts: JobFacts, channel: str, wanted: str) -> Advice | None:
    """Return the advice for a file that a channel lacks. `wanted` is relative to the channel's folder.

    The first of these that applies is advised: to use a similar file that the channel has, to unpack its only
    file, to go back to the data of the last job that succeeded, or to add the file.
    """
    files = files_of(facts, channel)
    if meant := nearest_file(wanted, files):
        return Advice([_reach_similar_file(facts, channel, wanted, meant)])
    folder = channel_folders(facts)[channel]
    if len(files) == 1 and files[0].endswith(_ARCHIVE_SUFFIXES):
        archive = f"{folder}/{files[0]}"
        statement = f"import shutil; shutil.unpack_archive({archive!r}, {folder!r})"
        note = "A job is given an archive as it is, not unpacked."
        return Advice([insert_before(facts, diagnosis.frame, statement)], note=note)
    if advice := _use_earlier_data(facts, channel, wanted):
        return advice
    if not files:
        return None
    source = data_channels(facts.job)[channel].removeprefix("file://")
    if source.startswith("/"):
        source = shlex.quote(facts.shown(source))
    return Advice([Step(f"Put {wanted} in {source}, or have the script open a file that is there.")])


def supply_channel(facts: JobFacts, name: str) -> Step | None:
    """Return the step that gives a training job a channel: by renaming one that is not read, or by adding it."""
    read = _channels_read(facts)
    unread = {each: uri for each, uri in data_channels(facts.job).items() if each.lower() not in read}
    alike = closest(name, unread, _CHANNEL_SIMILARITY)
    if alike or list(unread) == ["training"]:  # A bare fit(uri) makes the channel `training`.
        old = alike or "training"
        return setting(facts, "rename_channel", old=old, new=name, uri=facts.shown_uri(unread[old]))
    earlier = data_channels(facts.last_success) if facts.last_success else {}
    return _set_channel(facts, name, earlier.get(name, _UNKNOWN_PLACE))


def pass_as_channel(facts: JobFacts, path: str, source: str = "") -> list[Step | None]:
    """Return the steps that give the job a file in a new channel, and have the script open it there.

    `path` is what the script opens now. `source` is the local file or the S3 address, if that is not `path`.
    """
    channel = "extra" if "data" in data_channels(facts.job) else "data"  # The new channel's name.
    folder = f"{PROCESSING_ROOT}/input/{channel}" if facts.is_processing else f"{_TRAINING_ROOT}/{channel}"
    source = source or path
    if source.startswith("/"):
        passing = setting(facts, "pass_local_file", name=channel, path=source, folder=folder)
    else:
        passing = setting(facts, "set_channel", name=channel, uri=source, folder=folder)
    return [replace_path(facts, path, f"{folder}/{posixpath.basename(path)}"), passing]


def missing_input(facts: JobFacts, path: str) -> Advice | None:
    """Return the input to add, for a processing job that has none and read a file under its root."""
    if not facts.is_processing or data_channels(facts.job) or not path.startswith(f"{PROCESSING_ROOT}/"):
        return None
    summary = f"The script reads {path}, and the job was given no input."
    return Advice(pass_as_channel(facts, path, source=_UNKNOWN_PLACE), summary=summary)


def channel_folders(facts: JobFacts) -> dict[str, str]:
    """Return the folder in the job of each channel that holds data, the innermost first."""
    folders = {
        each.name: (each.local_path or f"{_TRAINING_ROOT}/{each.name}").rstrip("/")
        for each in facts.job.spec.channels
        if each.name in data_channels(facts.job)
    }
    return dict(sorted(folders.items(), key=lambda item: -len(item[1])))


def channel_of(facts: JobFacts, path: str) -> tuple[str, str] | None:
    """Return the channel whose folder holds a path, and the rest of the path, or None.

    For /opt/ml/input/data/train/raw/a.csv, that is ("train", "raw/a.csv").
    """
    for channel, folder in channel_folders(facts).items():
        # Without a sandbox, the job's /opt/ml is some other folder named ml, so only the part from /ml on is sought.
        sought = folder.removeprefix("/opt") + "/"
        _, is_inside, rest = f"{path}/".partition(sought)
        if is_inside:
            return channel, rest.rstrip("/")
    return None


def files_of(facts: JobFacts, channel: str) -> tuple[str, ...]:
    """Return the files that the job found in a channel, relative to its folder. A long list is cut short."""
    return facts.job.staged.channels.get(channel, ()) if facts.job.staged else ()


def nearest_file(wanted: str, files: Sequence[str]) -> str | None:
    """Return the file that has the wanted name in another folder, or else one whose name is nearly the same."""
    same_name = with_same_name(wanted, files)
    # Files that are numbered, such as part-7, do not stand in for each other.
    same_numbers = [file for file in files if re.findall(r"\d+", file) == re.findall(r"\d+", wanted)]
    found = same_name[0] if same_name else closest(wanted, same_numbers, FILE_SIMILARITY)
    return None if found == wanted else found


def _open_only_file(facts: JobFacts, frame: Frame | None, *, folder: str, file: str) -> Step:
    """Return the step after which a script that opens a channel's folder opens the one file in it."""
    script = facts.uploaded_file_of(frame)
    if frame and script and (call := _OPENING_CALL.search(frame.source)):
        # For example, `open(args.train)` becomes `open(args.train + "/a.csv")`.
        old = call[0]
        new = old.replace(call["path"], f'{call["path"]} + "/{file}"', 1)
        return edit(facts, script, frame.line, old, new)
    step = replace_path(facts, folder, f"{folder}/{file}")
    return step or Step(f"Have the script open {folder}/{file}.")


def _reach_similar_file(facts: JobFacts, channel: str, wanted: str, meant: str) -> Step | None:
    """Return the step after which a script that opens `wanted` gets the channel's file `meant`.

    Say that `wanted` is a.csv and `meant` is raw/a.csv. If all of the channel's files are under raw/, the channel
    is pointed at that subfolder. Otherwise the path in the script is changed.
    """
    if meant.endswith(f"/{wanted}"):
        subfolder = meant.removesuffix(wanted)
        holds_all_files = f"{_subfolder_with_all_files(facts, channel)}/".startswith(subfolder)
        if holds_all_files:
            return _point_at(facts, channel, subfolder)
    return replace_path(facts, wanted, meant)


def _use_earlier_data(facts: JobFacts, channel: str, wanted: str) -> Advice | None:
    """Return the advice to give a channel the data of the last job that succeeded, if that had the wanted file."""
    earlier = facts.last_success
    if not earlier or not earlier.staged:  # `staged` has the names of the files that a job's channels held.
        return None
    if wanted not in earlier.staged.channels.get(channel, ()):
        return None
    earlier_uri = data_channels(earlier)[channel]
    if earlier_uri == data_channels(facts.job)[channel]:
        return None
    return Advice([_set_channel(facts, channel, earlier_uri)], note=f"{earlier.name} had that file.")


def _subfolder_with_all_files(facts: JobFacts, channel: str) -> str:
    """Return the deepest subfolder that holds all of a channel's files, or "" if there may be none."""
    files = files_of(facts, channel)
    if not files or len(files) >= MAX_STAGED_NAMES:
        return ""  # The files that are not listed may lie elsewhere.
    return posixpath.commonpath([posixpath.dirname(file) for file in files])


def _set_channel(facts: JobFacts, name: str, uri: str) -> Step | None:
    folder = channel_folders(facts).get(name, "")
    return setting(facts, "set_channel", name=name, uri=facts.shown_uri(uri), folder=folder)


def _point_at(facts: JobFacts, channel: str, subfolder: str) -> Step | None:
    """Return the step that narrows a channel to one of its subfolders."""
    uri = data_channels(facts.job)[channel].rstrip("/")
    return _set_channel(facts, channel, f"{uri}/{subfolder.rstrip('/')}/")


def _channels_read(facts: JobFacts) -> list[str]:
    """Return the names, in small letters, of the channels whose variables the uploaded code mentions."""
    return list(dict.fromkeys(name.lower() for name in _CHANNEL_VARIABLE.findall(_all_code(facts))))


def _all_code(facts: JobFacts) -> str:
    return "\n".join(map(facts.upload.text_of, facts.upload.texts))
