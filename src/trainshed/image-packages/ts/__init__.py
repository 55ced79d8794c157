"""trainshed's stand-in for the parts of TorchServe that handlers use."""

import _trainshed_stand_ins  # noqa: F401 (it explains the modules that are missing)
