"""Runs the servers of a model, for a replica or a transform job. `transform` feeds them that job's records."""
