"""The operations of pipelines, their executions, and callbacks."""
