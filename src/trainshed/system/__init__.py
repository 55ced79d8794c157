"""Files, folders and threads of this machine, for every layer above the model."""
