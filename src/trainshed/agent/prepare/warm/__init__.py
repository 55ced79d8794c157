"""Warm starts: the fork servers that keep a job's imports loaded."""
