"""The requests and responses of models."""
