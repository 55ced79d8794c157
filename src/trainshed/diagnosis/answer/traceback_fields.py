"""Finds the fields that a traceback gives: where the job failed, in which library, and what it was doing.

A field is a named value that a rule's summary or fix can use, and `fields.py` hands them out. A field that is empty or
missing has no value. A "place" reads like "train.py, line 7", and a "source" is the code on such a line.
"""

import re
from collections.abc import Sequence

from trainshed.diagnosis.evidence.tracebacks.frames import place_of, users_frame
from trainshed.diagnosis.names import package_of
from trainshed.model.diagnosis import Frame

# Fields that say what the job was doing. Each has a value if its pattern is found in some frame's "FILE:FUNCTION".
_STAGES = {
    # `modeling_utils.py:from_pretrained`. torch's `_apply` moves a model to its device.
    "loading_call": r":(?:from_pretrained|_apply|load_state_dict|load_checkpoint|load_model)$",
    # `torch/optim/adam.py:_init_group`
    "optimizer_call": r"optim[/\\].*:(?:_init_group|_multi_tensor_\w+|_single_tensor_\w+)$"
    r"|:initialize_optimizer_states$",
    # `train.py:evaluate` or `train.py:validation_step`
    "evaluation_call": r":_?(?:evaluat|validat|predict|eval_|val_)\w*$",
}
# Fields that say what the failing line does. Each one's value is the part of the source that its pattern matches.
_IN_SOURCE = {
    "confusion_matrix": r"\bconfusion_matrix(?=\()",
    # `env.step(action)`
    "environment_call": r"\w*env\w*\.(?:step|reset)(?=\()",
    # The right side of `n, c = x.shape` or `n, c = x.size()`.
    "unpacked_shape": r"(?<== )[\w.]+\.(?:shape|size\(\))$",
    "unpacked_split": r"\.split(?=\()",
    # `loader` in `for x, y in loader:`.
    "looped_over": r"(?<= in )[^:]+(?=:$)",
}
# Source code that writes a file.
_WRITES = re.compile(
    # Such as `torch.save(` or `frame.to_csv(`.
    r"\bsave\w*\(|\.to_(?:csv|json|pickle|parquet)\(|imwrite|FileHandler"
    r"""|, *(?:mode=)?['"][wa][bt+]*['"]"""  # The mode in `open(path, "wb")`.
)
_PACKAGE_FOLDER = re.compile(r"(?:site|dist)-packages[/\\](\w+)")
# These packages only pass a call on, so they do not count as the library that failed.
_GO_BETWEENS = ("wrapt", "decorator", "typing_extensions", "six", "pkg_resources", "_distutils_hack")


def fields_of_traceback(users_last: Frame | None, frames: Sequence[Frame]) -> dict[str, str]:
    """Return the fields of the traceback `frames`, by name. `users_last` is the last frame in the user's code."""
    # torch.nn.Module raises every missing attribute in `__getattr__`, but the fault is its caller's.
    if len(frames) > 1 and frames[-1].function == "__getattr__" and frames[-1] != users_last:
        frames = frames[:-1]
    libraries = [library for library in map(library_of, frames) if library]
    fields = {"libraries": " ".join(libraries)}
    if users_last:
        fields |= _of_users_frame(users_last, frames)
    if frames and frames[-1] != users_last:
        fields |= _of_library_frame(frames[-1], libraries)
    if frames:
        fields |= _of_last_frame(frames[-1])
    return fields | _of_stages(frames)


def library_of(frame: Frame) -> str | None:
    """Return the installed package that a frame is in, by the name that pip knows."""
    folder = _PACKAGE_FOLDER.search(frame.file)
    if not folder or folder[1] in _GO_BETWEENS:
        return None
    return package_of(folder[1]) or folder[1]


def _of_users_frame(frame: Frame, frames: Sequence[Frame]) -> dict[str, str]:
    """Return the fields about the last line of the user's own code."""
    fields = {"place": _place(frame)}
    if frame.source.startswith("raise "):
        # The user's own check has failed. The line that called that function says more than the `raise` does.
        caller = users_frame(frames[: frames.index(frame)]) if frame in frames else None
        fields["raising_place"] = _place(frame)
        fields["caller"] = _place(caller) if caller else ""
    else:
        fields["source"] = frame.source
    if _WRITES.search(frame.source):
        fields["writing_place"] = _place(frame)
    return fields


def _of_library_frame(frame: Frame, libraries: list[str]) -> dict[str, str]:
    """Return the fields about the line that raised the error, where that is outside the user's code."""
    fields = {"last_place": _place(frame), "library_source": frame.source}
    if libraries:
        fields["library"] = libraries[-1]
    return fields


def _of_last_frame(frame: Frame) -> dict[str, str]:
    """Return the fields about the line that raised the error, whoever's code that is."""
    fields = {"last_source": frame.source, "last_function": frame.function}
    for name, pattern in _IN_SOURCE.items():
        found = re.search(pattern, frame.source)
        fields[name] = found[0] if found else ""
    return fields


def _of_stages(frames: Sequence[Frame]) -> dict[str, str]:
    """Return a field for each of the `_STAGES`, such as {"loading_call": "in from_pretrained"}."""
    fields = {}
    for name, pattern in _STAGES.items():
        # Unlike `_place`, `place_of` gives "FILE:FUNCTION".
        calls = [each.function for each in frames if re.search(pattern, place_of(each))]
        fields[name] = f"in {calls[0]}" if calls else ""
    return fields


def _place(frame: Frame) -> str:
    """Return a frame's file and line, with no more of its path than tells the file apart.

    That is what follows site-packages or /opt/ml/code. Of any other path with more than two slashes, it is the last
    folder and the file: /home/me/project/train.py gives project/train.py.
    """
    path = re.split(r"-packages[/\\]|/opt/ml/code/", frame.file)[-1]
    is_whole_path = path == frame.file
    if is_whole_path and path.count("/") > 2:
        *_, folder, file = path.split("/")
        path = f"{folder}/{file}"
    return f"{path}, line {frame.line}"
