"""The requests and responses of the model registry."""
