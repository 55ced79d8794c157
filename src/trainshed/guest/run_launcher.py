"""Runs one of the programs in `launchers`: `python -E run_launcher.py NAME ARGUMENTS...`.

`-E` makes Python ignore PYTHONPATH, where a file of the user's could hide a module of the standard library.
"""

import importlib
import sys

if __name__ == "__main__":
    sys.exit(importlib.import_module(f"launchers.{sys.argv[1]}").main(sys.argv[2:]))
