"""Strict readers of the tabular formats that built-in algorithms take. Each yields batches of rows."""
