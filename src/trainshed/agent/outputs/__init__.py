"""Uploads what a job saved."""
