"""Moves files between the object store and a host.

base.py has `Transfer`, which the rest of the agent uses. local.py has its form for the service's own machine, and
remote.py that for a Ray node.
"""
