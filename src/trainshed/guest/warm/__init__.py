"""The fork server, which keeps a job's imports loaded for warm starts."""
