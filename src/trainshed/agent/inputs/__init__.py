"""Puts a job's data and code in place."""
