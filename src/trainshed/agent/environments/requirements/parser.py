"""Reads a requirements file as pip does, far enough to tell whether what it installs can be reused.

The agent installs a job's requirements into a layer, which is a cached folder of packages that is added to the job's
environment. A later job may reuse the layer only if the same lines still mean the same packages. That holds for
`torch==2.1`, but not for a local folder or a git branch. A "place" is a path or a URL that a line names.
"""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.record import Record

MAX_FILE_BYTES = 8 * 1024 * 1024
_MAX_FILES = 100
_MARKED_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")  # Those that a byte order mark stands for.
_LONG_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-f": "--find-links",
    "-i": "--index-url",
}
_INCLUDES = ("--requirement", "--constraint")
_ARCHIVE = re.compile(r"\.(whl|zip|tar|tgz|tbz|txz|tar\.\w+)$", re.I)
# The start of a version control address, as in `git+https://host/repo`.
_VCS = re.compile(r"(git|hg|svn|bzr)\+")
# A full commit hash at the end of such an address, or before its #fragment.
_COMMIT = re.compile(r"@[0-9a-fA-F]{40}(#|$)")
_WHEEL = re.compile(r"\.whl(#|\?|$)")
# An address whose content is taken never to change.
_FIXED_ADDRESS = re.compile(
    r"\.whl(#|\?|$)"  # A wheel.
    r"|#sha\d+="  # A hash of the content, as in `#sha256=`.
    r"|[0-9a-f]{40}"  # A commit.
    r"|\d\.\d[^/]*$"  # A version in the last part of the path, as in `/v1.2.zip`.
)
# A package's name, and then its extras, version, marker or nothing, as in `torch>=2`.
_NAME = re.compile(r"(\w[\w.-]*)\s*([\[(<>=!~;]|$)")
CONSTRAINT = "constraint: "  # Marks those of `Requirements.lines` that come from a constraints file.


class RequirementsFile(Record, frozen=True, kw_only=True):
    """A requirements file whose packages are installed into a layer before the job starts."""

    path: Path  # On this machine.
    folder: str  # Where the installer runs, as the job sees it.
    name: str  # The file's path from there.
    upgrade: bool = False  # As `pip install -U`: what the file names gets its newest version.
    failure_opening: str = "InstallRequirementsError:\n"  # Opens the FailureReason if the install fails.
    # If a script of the SDK's would run pip on the file inside the job, this is the file's path as that command
    # spells it. The job recognises the command by it, and skips it.
    sdk_argument: str | None = None

    def read(self, variables: Mapping[str, str], *, only_own_files: bool = False) -> "Requirements":
        """Return the file's requirements.

        With `only_own_files`, it may include no file from outside the job's code.
        """
        within = self._code_folder() if only_own_files else None
        return read_requirements(self.path, variables, os.path.dirname(f"{self.folder}/{self.name}"), within)

    def _code_folder(self) -> Path:
        """Return `path` without `name` at its end: /x/code for /x/code/sub/r.txt and sub/r.txt."""
        depth = len(Path(self.name).parts)
        return self.path.parents[depth - 1]


@dataclass
class Requirements:
    """What a requirements file asks for, with the files that it includes. `_Reader` fills it in."""

    lines: list[str] = field(default_factory=list)  # With includes in place, and no comments.
    packages: list[str] = field(default_factory=list)  # The lines that ask for something.
    # The lines that name code to build: folders, repositories and archives.
    sources: list[str] = field(default_factory=list)
    outside_paths: list[str] = field(default_factory=list)  # The absolute paths that it names.
    reusable: bool = True  # False when the same lines may mean other content next time.
    builds_local_source: bool = False  # It names a folder or an archive of source code on this machine.
    names_index: bool = False  # It has an --index-url, an --extra-index-url or a --find-links.
    replaces_index: bool = False  # It has an --index-url.
    names_relative_paths: bool = False

    @property
    def names(self) -> list[str]:
        """The names of the packages that it asks an index for."""
        found = (_NAME.match(package) for package in self.packages)
        return [name[1] for name in found if name and not _ARCHIVE.search(name[1])]


def read_requirements(
    path: Path, variables: Mapping[str, str], code_in_job: str = "/opt/ml/code", within: Path | None = None
) -> Requirements:
    """Read the file and those that it includes. Raises AttemptFailed.

    `variables` fill in `${NAME}`. `code_in_job` is the file's folder as the job sees it. With
    `within`, no file outside that folder may be read.
    """
    reader = _Reader(path.parent, code_in_job, variables, within)
    reader.read(path, constraints=False, parents=())
    return reader.found


class _Reader:
    """Collects in `found` what a file and those that it includes ask for."""

    def __init__(
        self, folder: Path, code_in_job: str, variables: Mapping[str, str], within: Path | None
    ) -> None:
        self.within = within
        self.folder = folder  # The first file's folder, on this machine.
        self.code_in_job = code_in_job  # The same folder, as the job sees it.
        self.variables = variables
        self.found = Requirements()
        self.files_read = 0

    def read(self, path: Path, *, constraints: bool, parents: tuple[str, ...]) -> None:
        """Take in one file. `constraints` says that `-c` named it, and `parents` are the files that led to it."""
        name = os.path.relpath(path, self.folder)
        self.files_read += 1
        self._check_allowed(path, name, parents)
        for line in _logical_lines(_read_text(path, name), self.variables):
            self._read_line(line, path, name, constraints=constraints, parents=parents)

    def _check_allowed(self, path: Path, name: str, parents: tuple[str, ...]) -> None:
        """Refuse a file outside `within`, one that includes itself, and one too many."""
        if self.within and not path.resolve().is_relative_to(self.within.resolve()):
            raise _refusal(
                f"The requirements file {path.name} is not in the job's code.", "Add it to the source folder."
            )
        if name in parents:
            raise _refusal(f"{name} includes itself, through {parents[-1]}.", "Remove that line.")
        if self.files_read > _MAX_FILES:
            raise _refusal(f"The requirements include more than {_MAX_FILES} files.", "Merge some of them.")

    def _read_line(
        self, line: str, path: Path, name: str, *, constraints: bool, parents: tuple[str, ...]
    ) -> None:
        """Take in one line of the file at `path`. It holds either a requirement or options."""
        recorded_line = CONSTRAINT + line if constraints else line
        options = list(_options(line, name)) if line.startswith("-") else []
        if not options:
            self.found.lines.append(recorded_line)
            names_source = self._note_requirement(line, constraints=constraints)
            if names_source:
                self.found.sources.append(recorded_line)
            return
        # The lines of an included local file take this one's place in `lines`, so a change to it is noticed there.
        if not any(_includes_local_file(option, value) for option, value in options):
            self.found.lines.append(recorded_line)
        for option, value in options:
            if _includes_local_file(option, value):
                self._note_place(value, reusable=True)
                included = path.parent / self._on_this_machine(value)
                self.read(included, constraints=option == "--constraint", parents=(*parents, name))
            else:
                self._note_option(option, value, recorded_line, constraints=constraints)

    def _note_option(self, option: str, value: str, recorded_line: str, *, constraints: bool) -> None:
        """Record an option of a line, other than one that includes a local file."""
        if option in _INCLUDES:  # The file is at a URL. It is not fetched here, so it may name anything.
            self._note_place(value, reusable=False)
            self.found.sources.append(recorded_line)
        elif option == "--editable":
            self._note_requirement(value, constraints=constraints)
            self.found.sources.append(recorded_line)
            self.found.reusable = False
            self.found.builds_local_source = True
        elif option in ("--find-links", "--index-url", "--extra-index-url"):
            self.found.names_index = True
            if option == "--index-url":
                self.found.replaces_index = True
            # A server counts as any index does. The files in a local folder may be replaced under the same names.
            self._note_place(value, reusable=value.startswith("http"))

    def _on_this_machine(self, place: str) -> str:
        """Return where a path in the job's code folder is on this machine. Any other place stays as it is."""
        if place.startswith(self.code_in_job + "/"):
            return str(self.folder) + place.removeprefix(self.code_in_job)
        return place

    def _note_requirement(self, line: str, *, constraints: bool) -> bool:
        """Record a requirement. Return whether it names code to build, rather than a wheel or a package of an index."""
        requirement = re.split(r"\s--\w", line)[0].strip()  # Without options such as --hash.
        if not constraints:
            self.found.packages.append(requirement)
        place = _place_in(requirement)
        if _VCS.match(place):
            self._note_place(place.partition("+")[2], reusable=bool(_COMMIT.search(place)))
        elif place.startswith(("http://", "https://")):
            # An address such as archive/main.zip moves with its branch.
            if not _FIXED_ADDRESS.search(place):
                self.found.reusable = False
        elif "/" in place or place.startswith(".") or _ARCHIVE.search(place):
            self._note_place(place, reusable=False)
            if not place.endswith(".whl"):
                self.found.builds_local_source = True
        else:  # A package of an index, such as `torch>=2`.
            return False
        return not _WHEEL.search(place)

    def _note_place(self, place: str, *, reusable: bool) -> None:
        """Note a path or URL that the file names. It is not `reusable` if its content may change unnoticed."""
        if not reusable:
            self.found.reusable = False
        if not _is_url(place) and not place.startswith("/"):
            self.found.names_relative_paths = True
        # What is left without a trailing @REVISION and #FRAGMENT.
        path = re.sub(r"(@[^/]*)?(#.*)?$", "", place.removeprefix("file://"))
        if path.startswith("/") and not path.startswith(self.code_in_job):
            self.found.outside_paths.append(path)


def _includes_local_file(option: str, value: str) -> bool:
    return option in _INCLUDES and not _is_url(value)


def _place_in(requirement: str) -> str:
    """Return the part of a requirement that may be a place: `./lib` for `lib @ ./lib[gpu] ; os_name == 'posix'`."""
    without_marker = requirement.partition(";")[0]
    without_name = re.sub(r"^[\w.\-]+\s*(\[[^\]]*\])?\s*@\s*", "", without_marker).strip()
    return re.sub(r"\[[\w\s,.\-]*\]$", "", without_name)  # Without the [extras].


def _is_url(place: str) -> bool:
    return "://" in place


def _read_text(path: Path, name: str) -> str:
    if not os.path.isfile(path):
        raise _refusal(
            f"The requirements file {name} is not in the job's code.", "Add it to the source folder."
        )
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise _refusal(f"{name} cannot be read: {error.strerror}.", "Fix its permissions.") from None
    if len(content) > MAX_FILE_BYTES:
        raise _refusal(f"{name} is larger than {MAX_FILE_BYTES >> 20} MB.", "Is it a requirements file?")
    encoding = _encoding_of(content)
    try:
        text = content.decode(encoding)
    except LookupError:
        raise _refusal(f"{name} declares an unknown encoding, {encoding}.", "Save it as UTF-8.") from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise _refusal(f"{name} is not {encoding} text (line {line}).", "Save it as UTF-8.") from None
    if "\0" in text:
        raise _refusal(
            f"{name} holds NUL bytes, as UTF-16 with no byte order mark does.", "Save it as UTF-8."
        )
    return text


def _encoding_of(content: bytes) -> str:
    """Return the encoding that a byte order mark or a comment names, or else UTF-8."""
    # json's helper knows the byte order marks. Without a mark it guesses, which pip does not, so a guess is ignored.
    detected = json.detect_encoding(content)
    if detected in _MARKED_ENCODINGS:
        return detected
    # A comment such as `# coding: latin-1`, on the first or second line.
    declared = re.match(rb"(?:.*\n)??#.*?coding[:=]\s*([-\w.]+)", content)
    return declared[1].decode() if declared else "utf-8"


def _logical_lines(text: str, variables: Mapping[str, str]) -> Iterator[str]:
    """Yield the lines with continuations joined, comments removed and variables expanded."""
    pending: list[str] = []  # The lines so far that end in a backslash.
    for line in [*text.splitlines(), ""]:  # The empty line ends a continuation at the file's end.
        is_comment = line.lstrip().startswith("#")
        if line.endswith("\\") and not is_comment:
            pending.append(line.strip("\\"))
            continue
        # A `#` starts a comment only at the start or after a space, so a comment that is joined on gets a space.
        joined = "".join(pending) + (" " + line if is_comment else line)
        pending = []
        if content := re.split(r"(?:^|\s)#", joined, maxsplit=1)[0].strip():
            yield re.sub(r"\$\{([A-Z0-9_]+)\}", lambda found: variables.get(found[1]) or found[0], content)


def _options(line: str, file_name: str) -> Iterator[tuple[str, str]]:
    """Yield each option on a line by its long name, with its value.

    `-r a.txt`, `-ra.txt` and `--requirem=a.txt` all give ("--requirement", "a.txt").
    """
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise _refusal(f"{file_name} has a line that pip cannot split: {error}.", "Fix its quotes.") from None
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word[:2] in _LONG_OPTIONS:
            yield _LONG_OPTIONS[word[:2]], word[2:] or following
        elif word.startswith("--"):
            option, equals, value = word.partition("=")
            # pip takes any unambiguous start of a long option.
            names = [
                name for name in (*_LONG_OPTIONS.values(), "--extra-index-url") if name.startswith(option)
            ]
            long_name = names[0] if len(names) == 1 else option
            yield long_name, value if equals else following


def _refusal(message: str, hint: str) -> AttemptFailed:
    return AttemptFailed(message, hint, EndingKind.INSTALL_FAILED)
