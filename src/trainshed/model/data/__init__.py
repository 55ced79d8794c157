"""Where data is, and how objects become files."""
