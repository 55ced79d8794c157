"""Patches that send the requests of AWS and S3 clients to the service."""
