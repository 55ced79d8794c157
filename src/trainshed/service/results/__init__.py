"""What jobs write: their outputs and checkpoints, and who may change them."""
