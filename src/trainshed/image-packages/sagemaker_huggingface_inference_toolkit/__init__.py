"""trainshed's stand-in for the helpers in AWS's Hugging Face inference images."""

import _trainshed_stand_ins  # noqa: F401 (it explains the modules that are missing)
