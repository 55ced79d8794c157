"""Operations, controllers, scheduling and results. Start reading at `core.py`, which builds the parts."""
