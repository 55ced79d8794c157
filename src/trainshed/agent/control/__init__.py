"""How an agent and the service talk: events go out through the spool, and orders come in."""
