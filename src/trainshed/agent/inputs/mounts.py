"""Describes the mounts that show a job one of its inputs, for `channels.py`.

A bind mount shows a folder at another path, here read-only. An overlay mount shows several folders as one, and sends
the job's writes to a further folder, so that the originals never change.

Each input has a work folder out of the job's sight, called `layers`. The overlay's own folders are made in it.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from trainshed.agent.isolation.api import Bind, Mount, Overlay
from trainshed.agent.isolation.masks import path_to_show
from trainshed.model.jobs.spec import InputMode
from trainshed.model.plans.plan import Input


def input_mount(planned: Input, folders: tuple[Path, ...], layers: Path) -> Mount:
    """Return the mount that shows these folders as one at the input's path, the first on top of the others."""
    is_read_only = planned.channel.mode is InputMode.FAST_FILE
    if is_read_only and len(folders) == 1:  # Only an overlay can join several folders.
        return Bind(source=folders[0], target=Path(planned.path))
    # On a file system that allows no overlay, the job gets the last folder read-only, which is better than failing.
    return Overlay(Path(planned.path), lowers=folders, upper=layers / "changes", may_be_read_only=True)


def mounts_with_links(planned: Input, source: Path, links: Sequence[str], layers: Path) -> list[Mount]:
    """Return the mounts for the local folder `source`. `links` are the relative paths of its symbolic links.

    A link that leads out of the folder, such as one to ../raw/a.csv, would break at the folder's path in the job. So
    the overlay gets a folder on top of `source`, with a link of the same name to the target's absolute path. If the
    sandbox would hide that target, as it does in the user's home folder, the target is mounted too.
    """
    link_layer = layers / "links"
    to_show = set()
    for name in links:
        target = os.readlink(source / name)
        real_target = os.path.realpath(source / name)
        # A target counts from the link's own folder: the link train/a.csv to ../../raw/a.csv gives ../raw/a.csv.
        target_from_source = os.path.normpath(f"{name}/../{target}")
        leads_out = os.path.isabs(target) or target_from_source.startswith("..")
        if leads_out and os.path.exists(real_target):
            (link_layer / name).parent.mkdir(parents=True, exist_ok=True)
            (link_layer / name).symlink_to(real_target)
            if hidden := path_to_show(real_target):
                to_show.add(hidden)
    folders = (link_layer, source) if link_layer.exists() else (source,)
    return [input_mount(planned, folders, layers), *(Bind(path, path) for path in to_show)]
