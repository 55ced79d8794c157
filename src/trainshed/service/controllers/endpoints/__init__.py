"""Endpoints: what requests do to their records, and the controller that keeps their replicas running."""
