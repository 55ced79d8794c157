"""The model registry: groups, packages, the copies of their files, and where a model came from."""
