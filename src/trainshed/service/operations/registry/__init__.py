"""The operations of the model registry."""
