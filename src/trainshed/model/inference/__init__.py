"""Models, and the servers that answer for them."""
