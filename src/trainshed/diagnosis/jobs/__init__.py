"""Sharpens the diagnosis of one of our own jobs with what the service knows and a log does not."""
