"""Prints text and progress on a terminal."""
