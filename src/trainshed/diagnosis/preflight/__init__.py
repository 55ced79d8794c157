"""Finds what would make a job fail, by reading its code and never running it.

`trainshed check` uses this, and so does the agent before it starts a job's script. A check that
cannot be sure reports no finding. `checker.py` is the place to start reading.
"""
