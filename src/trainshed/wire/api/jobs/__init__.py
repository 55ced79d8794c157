"""Our own routes for jobs of every kind. `wire/api/routes.py` gives each handler its path."""
