"""Decides what a sandbox hides of the user's files. Every mount of a job is checked against that here.

A sandbox shows the whole machine, read-only. A `Mask` then makes one file or folder look empty there. A `Bind` shows
a file or folder at a path in the job, and an `Overlay` does so with a layer on top that takes the job's writes.

The owner is the machine's user, who runs the service. Jobs of other access keys see less.
Two things are called a home here. The user's home is `~`, and a `Home` is the folder of a trainshed service.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from os.path import realpath
from pathlib import Path

from trainshed.agent.environments.pip_settings import MACHINE_PIP_FILES
from trainshed.agent.isolation.api import Bind, Link, Mask, Mount, Overlay
from trainshed.guest.sandbox import PRIVATE_FOLDERS, is_private
from trainshed.model.data.prefix import is_within
from trainshed.system.home import Home

# A job's ~/.cache. Unlike the rest of the job's /root, it is kept for later jobs of the same key.
JOB_CACHE = Path("/root/.cache")
# Logins are kept in these. ~/.ray has a cluster's token, and ~/.cache that of Hugging Face.
_LOGIN_FOLDERS = (".aws", ".ssh", ".ray", ".kube", ".docker", ".gnupg", ".config", ".cache")
# No job could run with one of these masked, so they stay even if a home or a login folder is at such a path.
_NEVER_MASKED = frozenset({"/", "/dev/shm", *PRIVATE_FOLDERS})
# An environment or a conda installation may have these at its top.
_INSTALLER_SETTINGS = ("pip.conf", ".condarc", "condarc", ".mambarc")
_MAX_LINKS = 40  # As many as Linux follows in one path.


class Masks:
    """Hides trainshed's own folders, the user's logins and the user's home.

    The owner's jobs lose only the dot-files of that home, and other jobs lose all of it.

    A mount may show a file or folder inside what is masked, such as an interpreter in ~/.pyenv, but never a
    masked folder itself.
    """

    def __init__(self, homes: Iterable[Home], *, for_owner: bool, files: Iterable[Path] = ()) -> None:
        """Work out what to hide. `for_owner` is true for the owner's job, and `files` are more secrets."""
        self._user_home = realpath(Path.home())
        self._for_owner = for_owner
        secrets = [Path.home() / name for name in _LOGIN_FOLDERS]
        for home in homes:
            # Each of these may be a link to a larger disk.
            secrets += [home.root, home.cache, home.jobs, home.objects, home.logs, home.pools]
        # Those of the `files` that are in the user's home are hidden with it. A mask of their own could cover a file
        # that the job has at the same path, as in its ~/.cache.
        secrets += [file for file in files if not is_within(realpath(file), self._user_home)]
        self._secrets = {realpath(path) for path in secrets if os.path.exists(path)} - _NEVER_MASKED

    def apply(self, mounts: Sequence[Mount]) -> list[Mount | Mask | Link]:
        """Return the masks, followed by the mounts. A mount that would uncover a masked folder is left out."""
        checked: list[Mount | Mask | Link] = [Mask(Path(path)) for path in sorted(self._secrets)]
        if self._may_mask_user_home():
            checked.append(Mask(Path(self._user_home), only_dot_files=self._for_owner))
        environments = [str(mount.target) for mount in mounts if _is_overlay_in_place(mount)]
        for mount in mounts:
            if isinstance(mount, Bind) and mount.source == mount.target:
                checked += self._show_in_place(mount, environments)
            else:
                checked += [mount, *self._masks_within(mount)]
        return checked

    def _may_mask_user_home(self) -> bool:
        # A system account's home may be /usr/sbin, which jobs need. Such an account cannot write to its home.
        return self._user_home not in _NEVER_MASKED and os.access(self._user_home, os.W_OK)

    def _show_in_place(self, bind: Bind, environments: Sequence[str]) -> Iterator[Bind | Link]:
        """Yield the links and the bind that show a path at its own place, unless it is masked.

        If the path is ~/env, a link to /disk/env, these are that link and a bind of /disk/env. `environments`
        are the folders that overlays show already, so a read-only path in one needs no bind.
        """
        real = realpath(bind.source)
        if real in self._secrets or real == self._user_home or real in _NEVER_MASKED:
            return
        links = list(_links_on_the_way(bind.source)) if real != str(bind.source) else []
        if any(link.target.is_relative_to(JOB_CACHE) for link in links):
            # A link that was made in the job's cache would stay there for later jobs, so the path is bound as it is.
            yield bind
            return
        # With the links put back, the path leads to the real folder and to any overlay on that.
        yield from links
        if bind.writable or not any(is_within(real, folder) for folder in environments):
            yield Bind(Path(real), Path(real), bind.writable)

    def _masks_within(self, mount: Mount) -> Iterator[Mask]:
        """Mask the secrets that lie inside a folder that is shown at another path, as a channel is."""
        # An overlay's `lowers` are the folders that it shows, and the last of them is at the bottom.
        source = realpath(mount.source if isinstance(mount, Bind) else mount.lowers[-1])
        for secret in sorted(self._secrets):
            if secret != source and is_within(secret, source):
                yield Mask(mount.target / os.path.relpath(secret, source))


def installer_settings_masks(mounts: Sequence[Mount]) -> list[Mask]:
    """Return masks for the settings of pip and conda, on the machine and in the folders that `mounts` show.

    Those files may hold passwords. The job loses nothing else, since it is given a copy of the settings without
    the passwords.
    """
    files = [Path(path) for path in MACHINE_PIP_FILES]
    for mount in mounts:
        # A writable folder is the job's own, such as the one with that copy.
        is_read_only_in_place = (
            isinstance(mount, Bind) and mount.source == mount.target and not mount.writable
        )
        if is_read_only_in_place or _is_overlay_in_place(mount):
            files += [mount.target / name for name in _INSTALLER_SETTINGS]
    return [Mask(Path(realpath(file))) for file in files if os.path.isfile(file)]


def path_to_show(real: str) -> Path | None:
    """Return what a job needs bound so that a link to this real path works, or None if it sees that anyway."""
    user_home = realpath(Path.home())
    if real in PRIVATE_FOLDERS:  # The job has its own folder at that path, such as /tmp.
        return None
    may_be_hidden = is_private(real) or is_within(real, user_home)
    if not may_be_hidden:
        return None
    # A file is shown with its whole folder, so that one mount serves many links, unless that folder must stay hidden.
    parent = os.path.dirname(real)
    never_shown = {user_home, *PRIVATE_FOLDERS, *(f"{user_home}/{name}" for name in _LOGIN_FOLDERS)}
    return Path(real if os.path.isdir(real) or parent in never_shown else parent)


def _is_overlay_in_place(mount: Mount) -> bool:
    """Return whether the mount is an overlay that shows a folder at its own path, as for a Python environment."""
    return isinstance(mount, Overlay) and mount.lowers[-1] == mount.target


def _links_on_the_way(path: Path) -> Iterator[Link]:
    """Yield each symbolic link that opening the path would follow."""
    reached = Path("/")
    names = list(path.parts[1:])  # What is left of the path, below `reached`.
    links_left = _MAX_LINKS
    while names and links_left:
        name = names.pop(0)
        if name == "..":
            reached = reached.parent
        elif os.path.islink(reached / name):
            text = os.readlink(reached / name)
            yield Link(reached / name, text)
            # The link's text takes the place of its name. If it is absolute, its first part is "/".
            names = [*Path(text).parts, *names]
            links_left -= 1
        else:
            reached /= name
