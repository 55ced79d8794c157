"""The rules that name a failure's cause and its fix."""
