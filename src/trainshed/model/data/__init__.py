"""Where data is, how objects become files, and the rules for its sizes, its text and its JSON."""
