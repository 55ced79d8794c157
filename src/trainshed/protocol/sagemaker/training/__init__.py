"""The requests and responses of training jobs."""
