"""Moves files between the object store and a host."""
