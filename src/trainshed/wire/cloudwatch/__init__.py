"""CloudWatch's logs and metrics."""
