"""The object store behind S3."""
