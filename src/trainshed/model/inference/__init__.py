"""Models, their registry, and the servers, endpoints and transform jobs that answer for them."""
