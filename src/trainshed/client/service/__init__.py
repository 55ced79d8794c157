"""Reaches a service, and replaces one that is out of date."""
