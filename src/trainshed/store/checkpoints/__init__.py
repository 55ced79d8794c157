"""Stored generations of checkpoints, and their export to a job's checkpoint location."""
