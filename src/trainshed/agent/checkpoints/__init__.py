"""Keeps a job's checkpoint folder in the store, one whole state at a time. Such a state is a generation.

sync.py leads. It has observer.py look for a moment between two of the job's saves, snapshot.py copy the
changed files, and outbox.py hand them to the service. restore.py brings the last generation back before an
attempt. docs/design/checkpoints.md says why no generation holds half of a save.
"""
