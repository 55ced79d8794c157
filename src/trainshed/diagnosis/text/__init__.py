"""Turns a saved log into the lines that programs printed."""
