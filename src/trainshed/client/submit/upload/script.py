"""Finds a script, and the files that are uploaded with it. It may be a job's program or a model's handler."""

import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from trainshed.client.service.connection import Connection
from trainshed.client.submit.places import absolute_path, local_path, s3_location
from trainshed.client.submit.upload.source import NAMES_SHOWN, Source
from trainshed.model.data.locations import S3Location
from trainshed.model.errors import TrainshedError
from trainshed.model.plans.imports import imported_modules

SOURCE_ARCHIVE = "sourcedir.tar.gz"  # As the SDK names a job's packed code.
MAX_SCRIPT_BYTES = 1 << 20  # Only so much of a script is searched, such as for its imports.


def locate_script(entry_point: str, source_dir: str | None) -> tuple[Path | S3Location, str]:
    """Return the source folder, and the program's name in it.

    `entry_point` is looked for in `source_dir`, and then from the current folder.
    """
    if entry_point.lower().endswith(".ipynb"):
        raise TrainshedError(
            f"{entry_point} is a notebook, and a training job runs a script.",
            f"Make one with `jupyter nbconvert --to script {shlex.quote(entry_point)}`. If the notebook"
            f" submits jobs itself, run `trainshed run jupyter execute {shlex.quote(entry_point)}`.",
        )
    if source_dir and source_dir.startswith("s3://"):
        return s3_location(source_dir), entry_point
    path = absolute_path(entry_point)
    if not source_dir:
        if not path.is_file():
            problem = "is a folder" if path.is_dir() else "does not exist"
            raise TrainshedError(f"The script {path} {problem}.", "Name a .py or .sh file.")
        return path.parent, path.name
    folder = local_path(source_dir)
    if folder is None or not folder.is_dir():
        raise TrainshedError(f"The source folder {folder} is not a folder.", "Name the script's folder.")
    in_folder = Path(os.path.abspath(folder / entry_point))
    for candidate in (in_folder, path):
        # Compare the paths as they are written, and then with the links among their folders followed.
        real = candidate.parent.resolve() / candidate.name
        for file, root in ((candidate, folder), (real, folder.resolve())):
            if file.is_file() and file.is_relative_to(root):
                return folder, file.relative_to(root).as_posix()
    raise TrainshedError(
        f"The script {entry_point} is not in the source folder {folder}.",
        "Give its path relative to that folder, or choose a folder that contains it.",
    )


def gather_source(
    connection: Connection,
    folder: Path,
    program: str,
    *,
    alone: bool,
    dependencies: Sequence[Path] = (),
    use_gitignore: bool = True,
    inputs: Iterable[Path],
    results: Iterable[str] = (),
) -> Source:
    """Return the program, the rest of its folder unless it goes `alone`, and the dependencies.

    `program` is relative to the folder, and is empty for a job that names none. The job's local `inputs` and the
    places of its `results` are left out, should they lie among the code.
    """
    excluded = _folders_that_are_not_code(connection, folder / program, inputs, results)
    source = Source(folder)
    if not alone:
        source.add_folder(folder, use_gitignore=use_gitignore, excluded=excluded)
    for path in dependencies:
        if path.is_dir():
            source.add_folder(path, under=path.name, use_gitignore=use_gitignore, excluded=excluded)
        elif path.is_file():
            source.add_file(path.name, path)
        else:
            raise TrainshedError(f"The dependency {path} does not exist.", "Name a file or a folder.")
    if program:
        source.add_file(program, folder / program)
    return source


def forgotten_neighbours(program: Path, dependencies: Sequence[Path] = ()) -> list[str]:
    """Return a notice of the files that a script needs, and that stay behind since it is uploaded alone."""
    with program.open("rb") as file:
        modules = imported_modules(file.read(MAX_SCRIPT_BYTES))
    patterns = ["requirements.txt"]
    for module in modules:
        patterns += [f"{module}.py", f"{module}/*.py"]
    sent = {program.name, *(path.name for path in dependencies)}
    # A match of "utils/*.py" shows that the package "utils" lies beside the script.
    found = [pattern.partition("/")[0] for pattern in patterns if any(program.parent.glob(pattern))]
    missing = [name for name in found if name not in sent][:NAMES_SHOWN]
    if not missing:
        return []
    return [
        f"Only {program.name} is uploaded, not {', '.join(missing)} beside it. Name the folder with "
        "--source-dir (source_dir in Python) to upload all of it."
    ]


def _folders_that_are_not_code(
    connection: Connection, program: Path, inputs: Iterable[Path], results: Iterable[str]
) -> dict[Path, str]:
    """Return each such folder with what it is. One that holds the program counts as code."""
    reasons = {path: "a channel" for path in inputs if path.is_dir()}
    for location in results:
        if path := local_path(location):
            reasons[path] = "where the job's results go"
    if connection.home:
        reasons[connection.home.root] = "trainshed's home"
    real = {path.resolve(): reason for path, reason in reasons.items()}
    return {path: reason for path, reason in real.items() if not program.resolve().is_relative_to(path)}
