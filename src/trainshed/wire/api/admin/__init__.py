"""Our own routes for running the service: its status, keys, buckets, metrics and shutdown."""
