"""Which jobs start, and what they need of a machine."""
