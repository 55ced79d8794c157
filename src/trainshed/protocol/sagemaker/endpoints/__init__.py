"""The requests and the descriptions of endpoint configs and endpoints."""
