"""Keeps a Jupyter kernel connected over a restart, so that the next cell does not start a job on AWS.

`trainshed.connect()` calls `remember`, which saves the variables that point the SDKs at the service. They go in
a private file, the kernel's note. At each start, IPython runs STARTUP_FILE, which calls `reconnect` to read the
note. Since every IPython process in this environment loads this module, it imports little.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainshed.shim.notices import print_notice

STARTUP_FILE = Path(sys.prefix, "etc/ipython/startup/50-trainshed.py")


class DisplayedAddress(str):
    """The service's address, which a notebook displays as a sentence."""

    __slots__ = ()

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        """Write the sentence. IPython calls this to display a cell's value."""
        printer.text(
            f"Connected to trainshed at {self}. SageMaker jobs run there, and not on AWS, until"
            " trainshed.disconnect()."
        )


def remember(variables: dict[str, str]) -> None:
    """Save the shim's `variables` for this kernel's next start. Does nothing outside a kernel."""
    kernel = _kernel()
    if kernel is None:
        return
    if not STARTUP_FILE.exists():
        print_notice(
            f"A restart of this kernel will point it at AWS again, because {STARTUP_FILE} is not installed."
            " Run this cell after each restart, or start Jupyter with `trainshed run jupyter lab`."
        )
        return
    note = _note_of(kernel)
    _remove_notes_of_ended_kernels(note.parent)
    with open(note, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        json.dump({"connection_file": kernel.abs_connection_file, "variables": variables}, file)


def forget() -> None:
    """Remove what `remember` saved for this kernel."""
    if kernel := _kernel():
        _note_of(kernel).unlink(missing_ok=True)


def reconnect() -> None:
    """Connect a kernel that was connected before its restart, and say so in its first cell."""
    kernel = _kernel()
    if kernel is None or not _note_of(kernel).exists():
        return
    from trainshed.client.variables import point_process_at
    from trainshed.shim.settings import ShimSettings

    try:
        # The service is not asked: whether it is up must not decide where the next job goes.
        point_process_at(ShimSettings.from_variables(json.loads(_note_of(kernel).read_bytes())["variables"]))
        news = "This kernel is still connected after its restart. trainshed.disconnect() goes back to AWS."
    except (OSError, ValueError, KeyError):
        news = "The restart disconnected this kernel, so its jobs go to AWS. Run trainshed.connect() again."

    def announce(*_: object) -> None:
        kernel.shell.events.unregister("pre_run_cell", announce)
        print_notice(news)

    kernel.shell.events.register("pre_run_cell", announce)


def _kernel() -> Any:
    """Return this process's ipykernel application, or None."""
    module = sys.modules.get("ipykernel.kernelapp")
    return module.IPKernelApp.instance() if module and module.IPKernelApp.initialized() else None


def _note_of(kernel: Any) -> Path:
    """Return the note's path. It depends on the kernel's connection file and key, which a restart keeps."""
    identity = hashlib.sha256(os.fsencode(kernel.abs_connection_file) + kernel.session.key).hexdigest()
    return Path(kernel.profile_dir.security_dir, f"trainshed-{identity[:16]}.json")


def _remove_notes_of_ended_kernels(folder: Path) -> None:
    for note in folder.glob("trainshed-*.json"):
        with suppress(OSError, ValueError, KeyError):  # Another kernel may be writing or removing it.
            if not os.path.exists(json.loads(note.read_bytes())["connection_file"]):
                note.unlink()
