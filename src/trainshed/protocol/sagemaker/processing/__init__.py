"""The requests and responses of processing jobs."""
