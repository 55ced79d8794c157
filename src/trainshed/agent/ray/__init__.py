"""The part of the agent that runs on a Ray node and answers to the service."""
