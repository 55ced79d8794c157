"""Turns a script and its settings into a job's request and uploads."""
