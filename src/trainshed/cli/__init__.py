"""The commands. `main.py` lists them, and names the module of each."""
