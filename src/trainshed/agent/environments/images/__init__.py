"""Builds the environment of an AWS image."""
