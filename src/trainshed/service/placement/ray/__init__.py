"""Runs hosts on a Ray cluster.

A placement group is Ray's reservation of room on several nodes, and each attempt has one. An actor is an object that
Ray keeps in a process on a node. Each host has one, which starts the host's agent and passes its spool on.
"""
