"""Records experiments, and the metrics that their runs log."""
