"""Walks a folder that is to be uploaded, and says of each file why it is left out, if it is.

Links are followed, as the SDK follows them.
"""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from trainshed.client.submit.upload.gitignore import GitIgnore, Rules, is_ignored
from trainshed.model.errors import TrainshedError

DEPTH_LIMIT = 100
# Left out without a word: no job needs them.
CLUTTER = frozenset({".git", "__pycache__"})
# Two of the reasons for leaving a file out.
IGNORED = "ignored by .gitignore"
BROKEN_LINK = "a broken link"
# Anyone with an access key can read what is uploaded, so .env files are left out. Samples such as .env.example are not.
_SECRETS_FILE = re.compile(r"\.envrc|\.env(\.(?!(example|sample|template)$).+)?")

# As for `shutil.copytree`: given a folder and the names in it, the names to leave out.
NameFilter = Callable[[str, list[str]], Iterable[str]]


class Found(NamedTuple):
    """A file or a folder that the walk has met."""

    name: str  # Relative to the walk's root.
    path: Path
    is_folder: bool
    size_bytes: int
    why_left_out: str | None  # None if it is to be uploaded.


class FolderWalk:
    """One walk down from a folder.

    The names that `name_filter` returns are not yielded at all. `excluded` maps more paths, with their links
    resolved, to the reason for leaving each out.
    """

    def __init__(
        self,
        folder: Path,
        *,
        use_gitignore: bool,
        name_filter: NameFilter | None,
        excluded: Mapping[Path, str],
    ) -> None:
        self._root = folder.resolve()
        self._git = GitIgnore(self._root) if use_gitignore else None
        self._name_filter = name_filter
        self._excluded = excluded

    def entries(self) -> Iterator[Found]:
        """Yield each folder before its content. A folder that is left out is not entered. Raises OSError."""
        rules = self._git.inherited() if self._git else []
        return self._walk(self._root, [self._root], rules, inside_ignored=False)

    def _walk(
        self, here: Path, real_parents: Sequence[Path], rules: list[Rules], *, inside_ignored: bool
    ) -> Iterator[Found]:
        """Yield what is below `here`. `real_parents` has the real path of each folder from the root to here.

        `inside_ignored` says that .gitignore covers `here`, which was entered only because git tracks files in it.
        """
        if len(real_parents) > DEPTH_LIMIT:
            raise TrainshedError(f"{self._root} has folders more than {DEPTH_LIMIT} deep.", "Choose another.")
        if self._git:
            rules = [*rules, *self._git.rules_in(here)]
        for path in self._children(here):
            name = path.relative_to(self._root).as_posix()
            mode, size_bytes = mode_and_size(path)
            is_folder = stat.S_ISDIR(mode)
            real_path = Path(os.path.realpath(path)) if is_folder else real_parents[-1] / path.name
            ignored = inside_ignored or is_ignored(rules, path, is_folder=is_folder)
            reason: str | None
            # Git never ignores what it tracks. `tracked` has those files, and the folders above them.
            if self._git and ignored and name not in self._git.tracked:
                reason = IGNORED
            else:
                reason = self._excluded.get(real_path) or _why_left_out(real_path, mode, real_parents)
            yield Found(name, path, is_folder, size_bytes, reason)
            if is_folder and not reason:
                yield from self._walk(path, [*real_parents, real_path], rules, inside_ignored=ignored)

    def _children(self, folder: Path) -> list[Path]:
        names = sorted(set(os.listdir(folder)) - CLUTTER)
        filtered = set(self._name_filter(str(folder), names)) if self._name_filter else set()
        return [folder / name for name in names if name not in filtered]


def mode_and_size(path: Path) -> tuple[int, int]:
    """Return the mode and the size of what a path leads to. For a broken link, they are the link's own."""
    try:
        status = path.stat()
    except OSError:
        status = path.lstat()
    return status.st_mode, status.st_size


def _why_left_out(real_path: Path, mode: int, real_parents: Sequence[Path]) -> str | None:
    """Return why something of this kind or name is never uploaded, or None if it may be."""
    if stat.S_ISLNK(mode):  # `mode_and_size` has followed any link that leads somewhere.
        return BROKEN_LINK
    if stat.S_ISREG(mode):
        return "it may hold secrets" if _SECRETS_FILE.fullmatch(real_path.name) else None
    if not stat.S_ISDIR(mode):
        return "not a regular file"
    if any(parent.is_relative_to(real_path) for parent in real_parents):
        return "a link to a folder that contains it"
    if os.path.isfile(real_path / "pyvenv.cfg") or os.path.isdir(real_path / "conda-meta"):
        return "a Python environment"
    return None
