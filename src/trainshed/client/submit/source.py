"""Chooses a job's source files, and uploads them as one archive."""

import gzip
import io
import os
import re
import stat
import tarfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from trainshed.client.display.progress import Progress
from trainshed.client.service.connection import Connection
from trainshed.client.submit.gitignore import GitIgnore, Rules, is_ignored
from trainshed.model.data.locations import S3Location
from trainshed.model.data.sizes import format_size
from trainshed.model.errors import TrainshedError
from trainshed.system.archives import MAX_SOURCE_ENTRIES

IN_MEMORY_BYTES = 1 << 20
DEPTH_LIMIT = 100
MAX_SOURCE_BYTES = 5 << 30
NAMES_SHOWN = 8
FOLDER_HEADER = "comment"  # The one field of a tar archive that every reader passes over in silence.
# Left out without a word: no job needs them.
CLUTTER = frozenset({".git", "__pycache__"})
IGNORED = "ignored by .gitignore"
BROKEN_LINK = "a broken link"
# Every key of a service can read what is uploaded. The samples are made to be shared.
_SECRETS_FILE = re.compile(r"\.envrc|\.env(\.(?!(example|sample|template)$).+)?")

# As for `shutil.copytree`: given a folder and the names in it, the names to leave out.
NameFilter = Callable[[str, list[str]], Iterable[str]]


class LeftOut(NamedTuple):
    """A file or a folder that is not uploaded."""

    name: str  # A folder's ends with a slash.
    reason: str


class Source:
    """Files by their name in the archive. Links are followed, as the SDK follows them."""

    def __init__(self, origin: Path | None = None) -> None:
        """`origin` is the script's folder. The archive records it, so that a rerun can look for edits there."""
        self._headers = {FOLDER_HEADER: str(origin)} if origin else {}
        self.entries: dict[str, Path | bytes] = {}
        self.left_out: list[LeftOut] = []
        self.file_count = 0
        self.size_bytes = 0

    def add_bytes(self, name: str, content: bytes) -> None:
        self._add(name, content, len(content))

    def add_file(self, name: str, path: Path) -> None:
        """Add a file whatever the rules say, and take it off the list of what was left out."""
        self.left_out = [entry for entry in self.left_out if entry.name != name]
        self._add(name, path, path.stat().st_size)

    def remove(self, name: str) -> bool:
        """Take a file out, and return whether it was there."""
        path = self.entries.get(name)
        if not isinstance(path, Path) or not path.is_file():
            return False
        del self.entries[name]
        self.file_count -= 1
        self.size_bytes -= path.stat().st_size
        return True

    def add_folder(
        self,
        folder: Path,
        *,
        under: str = "",
        use_gitignore: bool = True,
        name_filter: NameFilter | None = None,
        excluded: Mapping[Path, str] | None = None,
    ) -> None:
        """Add a folder's content. `excluded` has real paths to leave out, each with its reason."""
        root = folder.resolve()
        git = GitIgnore(root) if use_gitignore else None
        prefix = f"{under}/" if under else ""

        def walk(here: Path, real: Sequence[Path], rules: list[Rules], inside_ignored: bool) -> None:
            if len(real) > DEPTH_LIMIT:
                raise TrainshedError(f"{root} has folders more than {DEPTH_LIMIT} deep.", "Choose another.")
            rules = [*rules, *git.rules_in(here)] if git else rules
            names = sorted(set(os.listdir(here)) - CLUTTER)
            filtered = set(name_filter(str(here), names)) if name_filter else set()
            for path in (here / name for name in names if name not in filtered):
                relative = path.relative_to(root).as_posix()
                mode, size = _mode_and_size(path)
                is_folder = stat.S_ISDIR(mode)
                target = Path(os.path.realpath(path)) if is_folder else real[-1] / path.name
                ignored = inside_ignored or is_ignored(rules, path, is_folder=is_folder)
                if git and ignored and relative not in git.tracked:
                    reason: str | None = IGNORED
                else:
                    reason = (excluded or {}).get(target) or _why_left_out(target, mode, real)
                if reason:
                    name = f"{prefix}{relative}/" if is_folder else prefix + relative
                    self.left_out.append(LeftOut(name, reason))
                elif is_folder:
                    self.entries[prefix + relative] = path
                    walk(path, (*real, target), rules, ignored)
                else:
                    self._add(prefix + relative, path, size)

        try:
            walk(root, (root,), git.inherited() if git else [], False)
        except OSError as error:
            raise _unreadable(error) from None

    def add_dependency(self, path: Path, *, use_gitignore: bool, excluded: Mapping[Path, str]) -> None:
        """Add a file or a folder, under its own name."""
        if path.is_dir():
            self.add_folder(path, under=path.name, use_gitignore=use_gitignore, excluded=excluded)
        elif path.is_file():
            self.add_file(path.name, path)
        else:
            raise TrainshedError(f"The dependency {path} does not exist.", "Name a file or a folder.")

    def omissions(self) -> list[str]:
        """Return one sentence for each reason that something was left out."""
        sentences = []
        for reason in dict.fromkeys(entry.reason for entry in self.left_out):
            names = [entry.name for entry in self.left_out if entry.reason == reason]
            more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
            shown = ", ".join(os.fsencode(n).decode(errors="replace")[:80] for n in names[:NAMES_SHOWN])
            sentences.append(f"Left out of the source upload ({reason}): {shown}{more}.")
        return sentences

    def check_size(self) -> None:
        """Raise if it is too large for a source archive."""
        advice = "Pass data as a channel, and list it in .gitignore to leave it out."
        if len(self.entries) > MAX_SOURCE_ENTRIES:
            raise TrainshedError(f"The source upload has over {MAX_SOURCE_ENTRIES:,} files.", advice)
        if self.size_bytes > MAX_SOURCE_BYTES:
            sizes = {n: _mode_and_size(each)[1] for n, each in self.entries.items() if isinstance(each, Path)}
            largest = max(sizes, key=sizes.__getitem__, default="")
            raise TrainshedError(
                f"The source upload holds {format_size(self.size_bytes)}, and the limit is"
                f" {MAX_SOURCE_BYTES >> 30} GiB. Its largest file is {largest}.",
                advice,
            )

    def upload(self, connection: Connection, location: S3Location) -> None:
        """Upload all the files as one .tar.gz archive."""
        self.check_size()
        if self.size_bytes <= IN_MEMORY_BYTES:
            packed = io.BytesIO()
            with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1) as compressed:
                self._write_tar(compressed)
            connection.put_object(location.bucket, location.key, packed.getvalue())
            return
        import tempfile

        from isal import igzip

        with tempfile.TemporaryDirectory(prefix="trainshed-") as scratch:
            archive = Path(scratch, "sourcedir.tar.gz")
            with igzip.open(archive, "wb", compresslevel=1) as fast:
                self._write_tar(fast)
            connection.put_object(location.bucket, location.key, archive)

    def upload_files(self, connection: Connection, folder: S3Location, label: str) -> None:
        """Upload each file as an object of its own."""
        with Progress(label, self.size_bytes) as progress:
            for name, file in self.entries.items():
                if isinstance(file, Path) and file.is_file():
                    connection.put_object(folder.bucket, folder.child(name).key, file, progress.advance)

    def _add(self, name: str, content: Path | bytes, size: int) -> None:
        if name not in self.entries:
            self.file_count += 1
            self.size_bytes += size
        self.entries[name] = content

    def _write_tar(self, output: Any) -> None:
        with (
            Progress("Packing the source", self.size_bytes) as progress,
            tarfile.open(fileobj=output, mode="w", pax_headers=self._headers) as archive,
        ):
            for name, content in self.entries.items():
                try:
                    progress.advance(_add_member(archive, name, content))
                except OSError as error:
                    raise _unreadable(error, name) from None


def _add_member(archive: tarfile.TarFile, name: str, content: Path | bytes) -> int:
    member = tarfile.TarInfo(name)
    if isinstance(content, bytes):
        member.size = len(content)
        member.mtime = int(time.time())
        archive.addfile(member, io.BytesIO(content))
        return member.size
    facts = content.stat()
    member.mode = facts.st_mode & 0o777
    member.mtime = facts.st_mtime
    if stat.S_ISDIR(facts.st_mode):
        member.type = tarfile.DIRTYPE
        archive.addfile(member)
        return 0
    file: IO[bytes]
    with content.open("rb") as file:
        member.size = os.fstat(file.fileno()).st_size
        archive.addfile(member, file)
    return member.size


def _mode_and_size(path: Path) -> tuple[int, int]:
    try:
        facts = path.stat()
    except OSError:
        facts = path.lstat()
    return facts.st_mode, facts.st_size


def _why_left_out(target: Path, mode: int, real_parents: Sequence[Path]) -> str | None:
    if stat.S_ISLNK(mode):
        return BROKEN_LINK
    if stat.S_ISREG(mode) and _SECRETS_FILE.fullmatch(target.name):
        return "it may hold secrets"
    if not stat.S_ISDIR(mode):
        return None if stat.S_ISREG(mode) else "not a regular file"
    if any(parent.is_relative_to(target) for parent in real_parents):
        return "a link to a folder that contains it"
    if os.path.isfile(target / "pyvenv.cfg") or os.path.isdir(target / "conda-meta"):
        return "a Python environment"
    return None


def _unreadable(error: OSError, name: str = "") -> TrainshedError:
    return TrainshedError(
        f"Could not pack {error.filename or name} into the source upload: {error.strerror or error}.",
        "Fix that, or list it in .gitignore to leave it out.",
    )
