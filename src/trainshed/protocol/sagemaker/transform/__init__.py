"""The requests and responses of transform jobs."""
