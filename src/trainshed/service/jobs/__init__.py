"""The life of a job in the service: created, queued, supervised and ended."""
