"""trainshed's stand-in for the inference toolkit's helpers, which handlers import."""

import _trainshed_stand_ins  # noqa: F401 (it explains the modules that are missing)
