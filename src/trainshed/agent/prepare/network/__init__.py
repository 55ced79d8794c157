"""Private networks for sandboxes. Most jobs need none, and share the machine's network.

A host gets one for network isolation, for a job with several hosts on one machine, or for a program with
fixed ports. It is a network namespace, which starts with only a loopback interface. private.py connects it:
to the job's other hosts (bridge.py), and to the service and the outside (relay.py, alias.py).
"""
