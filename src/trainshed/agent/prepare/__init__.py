"""Gets a host ready for the job's command. Start with preparation.py.

It leads to native.py for a job that runs with a Python of this machine, or to containerised.py for one that
runs in an image. Both return a `Launch` (launch.py), with the command from program.py.

The folders hold what only some jobs need: `launchers` for distributed jobs, `network` for a sandbox with a
network of its own, and `warm` for a start with packages imported already.
"""
