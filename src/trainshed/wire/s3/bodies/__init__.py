"""Receiving and checking the body of an upload."""
