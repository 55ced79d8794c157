"""Hides the lines with which the SDKs' ModelTrainer opens a job's log. Most of them only list variables.

The lines are held back from the first one on. If the set-up reaches its end, one line of ours takes their place.
If the job fails among them, they are shown after all. `trainer.train()` and `trainshed rerun` both use this.
"""

from __future__ import annotations

import re

MAX_HELD_LINES = 2000
_SET_UP_OPENS = "Starting training script"
_SET_UP_ENDS = re.compile(
    r"\++ set \+x$"  # With SDK v3, the shell's trace of its own `set +x`, such as `++ set +x`.
    r"|Running .* [Dd]river$"  # SDK v2 has no trace, and says `Running Basic Script driver` before the script starts.
)
_REMARK = "[trainshed] "  # Starts a line that trainshed has put into the log.


class SetUpFilter:
    """Filters one host's log. Give each line to `lines_to_show`, and call `release` when the log has ended."""

    def __init__(self, job_name: str) -> None:
        self._job_name = job_name
        self._held: list[str] = []
        # The set-up comes only at an attempt's start: first in the log, or after a remark of ours.
        self._awaits_set_up = True

    def lines_to_show(self, line: str) -> list[str]:
        """Return the lines to print now that `line` has come: none, itself, or some that were held."""
        if line.startswith(_REMARK):
            # A remark in the midst of the set-up, such as the cause of a failure, needs what came before it.
            self._awaits_set_up = True
            return [*self.release(), line]
        opens_set_up = self._awaits_set_up and line == _SET_UP_OPENS
        is_in_set_up = opens_set_up or bool(self._held)
        if not is_in_set_up:
            self._awaits_set_up = False
            return [line]
        self._held.append(line)
        if _SET_UP_ENDS.match(line):
            self._awaits_set_up = False
            count = len(self.release())
            return [f"{_REMARK}`trainshed logs {self._job_name}` also has {count} lines of the SDK's set-up."]
        return self.release() if len(self._held) >= MAX_HELD_LINES else []

    def release(self) -> list[str]:
        """Return the lines that are held, and hold them no longer."""
        held = self._held
        self._held = []
        return held
