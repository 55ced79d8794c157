"""Tuning jobs: their records, ranges and stopping rules."""
