"""The requests and responses of tuning jobs."""
