"""A light HTTP client for our own service."""
