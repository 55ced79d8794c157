"""The operations of experiments, their lineage and their metrics, and Search."""
