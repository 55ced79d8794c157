"""Installs a job's requirements into a layer over its environment."""
