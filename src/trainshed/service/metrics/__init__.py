"""Metrics that are read from jobs' logs."""
