"""Commands for tuning jobs."""
