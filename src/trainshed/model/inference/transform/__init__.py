"""Batch transform: cuts objects into requests, and makes the answers into output."""
