"""The output of jobs: a file for each host, and an index of it."""
