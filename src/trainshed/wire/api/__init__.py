"""trainshed's own API, under /_trainshed/."""
