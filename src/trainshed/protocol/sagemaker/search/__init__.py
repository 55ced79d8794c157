"""Reads Search requests, and names the properties that they can ask about."""
