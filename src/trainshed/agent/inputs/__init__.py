"""Puts a job's data and code in place under /opt/ml, which is called staging. Start with staging.py."""
