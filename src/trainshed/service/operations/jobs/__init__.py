"""The operations of each kind of job. `job_api.py` has what they share."""
