"""The proxy, which takes invocations to replicas and counts them."""
