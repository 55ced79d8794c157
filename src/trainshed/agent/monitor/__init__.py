"""Watches a running command: its output, its use of the machine, and the signals that it gets."""
