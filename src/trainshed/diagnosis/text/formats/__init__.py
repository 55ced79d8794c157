"""One reader for each form in which people save logs. Each turns a file's text into events."""
