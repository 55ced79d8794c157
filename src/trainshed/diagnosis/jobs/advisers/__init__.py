"""The advisers that `sharpen.py` tries on a failed job.

An adviser is a function of the log's diagnosis and the job's facts. It knows one kind of cause, and
returns `Advice` for that kind and None for any other.
"""
