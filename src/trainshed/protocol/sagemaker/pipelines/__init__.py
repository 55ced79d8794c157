"""Pipelines in SageMaker's API: the checks on a definition, the requests of steps, and the answers."""
