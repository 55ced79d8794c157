"""Deploys models, and talks to their endpoints."""
