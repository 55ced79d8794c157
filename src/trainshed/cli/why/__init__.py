"""`trainshed why`. `command.py` decides what its argument names, and prints that thing's diagnosis."""
