"""Controllers: resources that make jobs."""
