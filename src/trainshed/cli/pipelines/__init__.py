"""`trainshed pipelines`, and what `rerun` does with an execution."""
