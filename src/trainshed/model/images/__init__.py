"""What the name of an AWS image says about it."""
