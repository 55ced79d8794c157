"""Patches for the user's interpreter, where trainshed may not be installed. Standard library only.

1. `trainshed run` puts `startup/` on PYTHONPATH, and `settings.py`'s values in environment variables.
2. `startup/sitecustomize.py` installs `hook.py` in each Python process. `trainshed.connect()` does so directly.
3. The hook applies a patch from `clients/`, `local_mode/`, `sdk/` or `waiting/` when its module is imported.

Most patches use `patching.wrap`, which passes the replaced function to its replacement as `original`.
"""
