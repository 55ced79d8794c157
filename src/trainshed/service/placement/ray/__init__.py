"""Runs hosts on a Ray cluster."""
