"""Records, plans, the state machine and policies. Nothing here does I/O, and every process may import it."""
