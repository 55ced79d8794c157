"""`trainshed pipelines`, and what `why` and `rerun` do with an execution."""
