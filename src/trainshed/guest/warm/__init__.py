"""The fork server, which keeps packages imported so that a job can start as a fork of it: a warm start.

`agent.prepare.warm` is the agent's side, and docs/design/warm-starts.md gives the design.
"""
