"""The three ways to hold a job's processes: a sandbox, plain processes, or a container. api.py has what they share.

- A sandbox is made of Linux namespaces, and needs no root. layouts.py and masks.py decide what it shows,
  init_process.py starts it, and `guest.sandbox` builds it. probe.py finds out whether the machine allows one.
- Plain processes are the fallback. They too are started by init_process.py, and plain.py has what differs.
- A container is run by container.py, through Docker or podman (engine.py).
"""
