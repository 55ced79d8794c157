"""Lets the owner's jobs use the Hugging Face login and downloads of this machine's user, without changing either.

The owner is that user; other people submit jobs with other access keys. A job gets a copy of the token. The
downloads are mounted read-only, and the jobs' own cache gets a link to each file. So a job finds what the
user has, and adds what it downloads to its own cache.

In a cache, each model or data set is a repository: a folder in which `blobs/` has the files' contents,
`snapshots/COMMIT/` has links to those under the files' names, and `refs/BRANCH` names a commit.
"""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from trainshed.system.files import walk, write_atomically

MOUNT_POINT = Path("/run/trainshed/hugging-face")  # Where a job sees the user's downloads.
# This file, in a repository of the jobs' cache, holds the `_state` that the user's copy had when it was last linked.
_STAMP = ".linked-by-trainshed"


class UsersFiles:
    """Where Hugging Face's libraries keep things for this machine's user, given the user's variables."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        def named(name: str, default: Path) -> Path:
            return Path(os.path.expanduser(variables.get(name) or default)).absolute()

        folder = named("HF_HOME", named("XDG_CACHE_HOME", Path.home() / ".cache") / "huggingface")
        self.token = named("HF_TOKEN_PATH", folder / "token")
        self.other_tokens = self.token.with_name("stored_tokens")  # Every token that the user has saved.
        self.downloads = named("HF_HUB_CACHE", folder / "hub")

    def copy_token(self, target: Path) -> bool:
        """Copy the token for one job, and return whether the user has logged in."""
        if not (os.path.isfile(self.token) and os.access(self.token, os.R_OK)):
            return False
        shutil.copyfile(self.token, target)
        return True


def link_downloads(users: Path, jobs: Path) -> None:
    """Bring the links in the jobs' cache up to date with the repositories in the user's.

    `users` and `jobs` are the two caches' `hub` folders.
    """
    for name in _repositories(users) | _repositories(jobs):
        # A job downloads for itself what cannot be linked.
        with suppress(OSError):
            state = _state(users / name)
            if state != _linked_state(jobs / name):
                _remove_dead_links(users, jobs / name)
                _link_repository(users, jobs, name)
                write_atomically(jobs / name / _STAMP, state)


def _repositories(cache: Path) -> set[str]:
    """Return names such as `models--google--t5-base`."""
    try:
        entries = list(os.scandir(cache))
    except OSError:
        return set()
    return {entry.name for entry in entries if "--" in entry.name and entry.is_dir(follow_symlinks=False)}


def _state(repository: Path) -> bytes:
    """Return the times of a repository's folders and refs, which change with each download or deletion.

    The result is empty if there is no such repository.
    """
    paths = [f"{repository}/blobs"]
    for folder in (f"{repository}/refs", f"{repository}/snapshots"):
        with suppress(OSError):
            paths += [f"{folder}/{name}" for name in sorted(os.listdir(folder))]
    return " ".join(str(os.stat(path).st_mtime_ns) for path in paths if os.path.exists(path)).encode()


def _linked_state(repository: Path) -> bytes:
    try:
        return (repository / _STAMP).read_bytes()
    except FileNotFoundError:
        return b""


def _remove_dead_links(users: Path, repository: Path) -> None:
    """Remove, from a repository of the jobs' cache, the links to files that the user has deleted."""
    for _, entry in list(walk(repository)):
        if entry.is_symlink():
            target = Path(os.readlink(entry.path))
            if target.is_relative_to(MOUNT_POINT) and not (users / target.relative_to(MOUNT_POINT)).exists():
                Path(entry.path).unlink(missing_ok=True)


def _link_repository(users: Path, jobs: Path, repository: str) -> None:
    """Give the jobs' cache a link to each of a repository's downloaded files, and a copy of its other files."""
    for name, entry in walk(users / repository):
        if entry.is_dir() or name.endswith((".incomplete", ".lock")):
            continue
        own = jobs / repository / name
        own.parent.mkdir(parents=True, exist_ok=True)
        if name.startswith(("blobs/", "snapshots/")):
            with suppress(FileExistsError):
                own.symlink_to(MOUNT_POINT / repository / name)
        # The other files are small notes, such as a branch's commit, which the library rewrites in place.
        elif not own.exists() or own.stat().st_mtime < entry.stat().st_mtime:
            write_atomically(own, Path(entry.path).read_bytes())
