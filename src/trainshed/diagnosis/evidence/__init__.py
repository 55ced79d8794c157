"""Finds the signs of failure in a log, and chooses the one that ended the job."""
