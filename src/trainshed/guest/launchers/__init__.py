"""The programs that run inside a distributed job. `agent.prepare.launchers` builds their command lines.

Each module with a `main` is one program, which ../run_launcher.py starts by name. The first host of a job is
its master, and the others are its workers. A rank is one process of the user's script.
"""
