"""Commands that start jobs."""
