"""Chooses and uploads the local files that a job or a model needs.

`script.py` finds a script and the files that go with it, and `inputs.py` handles local data. Both collect the files
in a `Source`, from `source.py`.
"""
