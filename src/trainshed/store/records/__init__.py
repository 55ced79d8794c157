"""The tables of jobs and resources, and of what they wrote and used."""
