"""The commands that serve a model."""
