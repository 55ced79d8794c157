"""AWS's request signatures, and temporary credentials."""
