"""The plan that tells an agent what to do on one host, and how it is made from a job's spec."""
