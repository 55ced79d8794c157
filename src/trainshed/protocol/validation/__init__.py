"""Checks of requests that any AWS service needs."""
