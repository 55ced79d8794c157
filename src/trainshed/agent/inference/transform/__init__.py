"""Feeds the input of a transform job to its model, and stores the answers."""
