"""Moves files between the object store and a host.

local.py has the interface, `Transfer`, and its form for the service's own machine. remote.py has that for a
Ray node.
"""
