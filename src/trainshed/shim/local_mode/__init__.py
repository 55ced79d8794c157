"""Patches that run the jobs, endpoints and pipelines of the SDKs' local mode on the service instead of Docker.

Local mode takes requests that the API would refuse, so `api_requests.py` adapts them first.

`wrap` passes each replacement the SDK's own function as its first argument. Those that never call it name it `_`.
"""
