"""Commands that look at jobs or control them."""
