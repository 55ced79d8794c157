"""Runs a Python function as a training job.

1. `remote.py` and `executor.py` are what users call. `settings.py` checks their arguments.
2. `call.py` pickles the call, gathers its files and submits the job.
3. In the job, `guest/function.py` runs the function, and stores its value or its exception.
4. `printing.py` prints the job's output meanwhile, `envelopes.py` fetches what was stored, and `outcome.py` reads it.
"""
