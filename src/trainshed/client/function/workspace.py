"""Gathers the files of a remote call's working directory: local modules, requirements and a set-up script."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from trainshed.client.function.settings import AUTO_CAPTURE, RemoteSettings, names_conda_file
from trainshed.client.submit.places import absolute_path
from trainshed.client.submit.upload.folder_walk import NameFilter
from trainshed.client.submit.upload.source import Source
from trainshed.system.home import Home

REQUIREMENTS = "requirements.txt"  # The agent installs a file of this name.
SETUP_SCRIPT = ".pre-execution.sh"
# A line that includes another requirements file, such as `-r base.txt` or `--constraint=pins.txt`. The group is
# that file's path.
_INCLUDE = re.compile(r"^[ \t]*(?:-[rc][ \t]*|--(?:requirement|constraint)[ \t=]+)(\S+)", re.MULTILINE)


def gather(
    settings: RemoteSettings, modules: Mapping[str, Path], home: Home | None
) -> tuple[Source, list[str]]:
    """Return the files to upload, and notices about those that were left out.

    `modules` has the files of the user's own modules that the call needs, by their names in the upload.
    """
    source = Source()
    notices = []
    has_requirements = settings.dependencies not in (None, AUTO_CAPTURE) and not names_conda_file(settings)
    if settings.include_local_workdir:
        _add_working_directory(source, settings.custom_file_filter, home)
        # The agent would install the folder's own requirements.txt, although the caller has not asked for that.
        if source.remove(REQUIREMENTS) and not has_requirements:
            notices.append(f"{REQUIREMENTS} was not uploaded. To have it installed, name it in dependencies.")
    for name, path in modules.items():
        source.add_file(name, path)
    if settings.pre_execution_script:
        source.add_file(SETUP_SCRIPT, existing_file(settings.pre_execution_script, "pre_execution_script"))
    if has_requirements:
        _add_requirements(source, existing_file(settings.dependencies, "dependencies"))
    return source, [*source.omissions(), *notices]


def origins(source: Source) -> dict[str, str]:
    """Return this machine's path for each top-level module or folder of Python files in the upload.

    The job puts these paths into an exception's traceback, so that the caller can show its source lines.
    """
    found = {}
    for name, path in source.entries.items():
        if isinstance(path, Path) and name.endswith(".py"):
            top_name = name.partition("/")[0]
            depth = name.count("/")
            # For "utils/text/clean.py" the depth is 2, and `parents[1]` is the folder utils.
            found[top_name] = str(path.parents[depth - 1] if depth else path)
    return found


def existing_file(name: str, argument: str) -> Path:
    """Return the absolute path of the file that an argument names. Raises ValueError if it is not a file."""
    path = absolute_path(name)
    if not path.is_file():
        raise ValueError(f"{argument} names {path}, which is not a file.")
    return path


def _add_working_directory(source: Source, file_filter: object, home: Home | None) -> None:
    """Add the working directory. `file_filter` is None, a function, or an object like the SDK's CustomFileFilter."""
    folder = Path(getattr(file_filter, "workdir", None) or os.getcwd())
    name_filter: NameFilter
    if file_filter is None:
        name_filter = _all_but_python
    elif callable(file_filter):
        name_filter = file_filter
    else:
        name_filter = shutil.ignore_patterns(*(getattr(file_filter, "ignore_name_patterns", None) or ()))
    excluded = {home.root: "trainshed's home"} if home else {}
    source.add_folder(folder, use_gitignore=False, name_filter=name_filter, excluded=excluded)


def _all_but_python(folder: str, names: list[str]) -> list[str]:
    """Return the names to leave out, as an `ignore` function of `shutil.copytree` does."""
    return [name for name in names if not name.endswith(".py") and not Path(folder, name).is_dir()]


def _add_requirements(source: Source, path: Path) -> None:
    """Add a requirements file. One that includes others goes with them into a folder of their own."""
    files = {path}
    waiting = [path]
    while waiting:
        file = waiting.pop()
        for name in _INCLUDE.findall(file.read_text(errors="replace")):
            included = Path(os.path.normpath(file.parent / name))
            if not os.path.isabs(name) and included not in files and os.path.isfile(included):
                files.add(included)
                waiting.append(included)
    if len(files) == 1:
        source.add_file(REQUIREMENTS, path)
        return
    root = os.path.commonpath(list(files))
    for file in files:
        source.add_file(f".requirements/{file.relative_to(root)}", file)
    source.add_bytes(REQUIREMENTS, f"-r {shlex.quote(f'.requirements/{path.relative_to(root)}')}\n".encode())
