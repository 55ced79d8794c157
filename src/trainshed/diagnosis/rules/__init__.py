"""Loads the rules that name a failure's cause and its fix, and tries them on a log's text."""
