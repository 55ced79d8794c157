"""What the shim remembers about this process. Every Python process loads this, so it imports nothing."""

from __future__ import annotations

# What the process started with, for a script that clears its environment before it imports an SDK.
first_variables: dict[str, str] = {}
# False after `trainshed.disconnect()`. The patches stay in place, and let each call pass.
connected = True
# For each model archive that an SDK has repacked, the address of the archive that it was made from.
repacked: dict[str, str] = {}
