"""Tuning jobs, whose trials are training jobs."""
