"""Follows a job, and fetches its log, metrics and results."""
