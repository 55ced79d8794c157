"""Finds why a job failed, from its log and what the service knows. It does no I/O, and runs on any system."""
