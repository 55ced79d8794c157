"""Pipelines: their definitions, their records, and the rules by which steps are run."""
