"""Describes the mounts that show a job one of its inputs. `channels.py` says what a bind and an overlay are.

`layers` is a folder for the input, out of the job's sight. Its `changes` takes what the job writes to an overlay.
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
    if planned.channel.mode is InputMode.FAST_FILE and len(folders) == 1:  # FastFile mode is read-only.
        return Bind(folders[0], Path(planned.path))
    return Overlay(Path(planned.path), lowers=folders, upper=layers / "changes", may_be_read_only=True)


def mounts_with_links(planned: Input, source: Path, links: Sequence[str], layers: Path) -> list[Mount]:
    """Return the mounts for the local folder `source`, whose symbolic links have the names `links`.

    A link that leads out of the folder, such as one to ../raw/a.csv, would break at the folder's path in the job. So a
    layer on top replaces it with a link to its real target, which is mounted too if the sandbox would hide it.
    """
    link_layer = layers / "links"
    hidden_targets = set()
    for name in links:
        target = os.readlink(source / name)
        real = os.path.realpath(source / name)
        target_from_source = os.path.normpath(f"{name}/../{target}")
        leads_out = os.path.isabs(target) or target_from_source.startswith("..")
        if leads_out and os.path.exists(real):
            (link_layer / name).parent.mkdir(parents=True, exist_ok=True)
            (link_layer / name).symlink_to(real)
            if hidden := path_to_show(real):
                hidden_targets.add(hidden)
    folders = (link_layer, source) if link_layer.exists() else (source,)
    return [input_mount(planned, folders, layers), *(Bind(path, path) for path in hidden_targets)]
