"""The web console: how a browser gets in, and under assets/ its pages."""
