"""Commands for the service and its home."""
