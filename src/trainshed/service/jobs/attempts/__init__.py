"""One attempt of a job, from its hosts' plans to its recorded ending."""
