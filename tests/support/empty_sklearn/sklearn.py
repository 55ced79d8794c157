"""Stands in for scikit-learn in servers whose handlers do not use it, so that each starts a second sooner."""
