"""Stores pipelines, and runs their executions. docs/design/pipelines.md explains how."""
