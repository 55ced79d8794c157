"""`trainshed doctor`, and the checks that it makes."""
