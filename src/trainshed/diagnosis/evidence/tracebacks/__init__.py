"""Reads the Python tracebacks in a log. Start with finder.py."""
