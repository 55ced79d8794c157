"""What a home keeps: the SQLite database, objects, logs, metrics, checkpoints and linked buckets."""
