"""The records of endpoints, and the policy that decides which replicas run."""
