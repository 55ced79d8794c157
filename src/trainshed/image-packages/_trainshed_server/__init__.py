"""The model server that stands in for `serve` in AWS's inference images. It runs inside a replica or a transform job.

The first process, `supervisor.py`, holds the clients' connections. It lends each request's connection to a worker,
which is a fork that has loaded the model (`pool.py`, `worker.py`). The worker calls the user's hooks, such as
`input_fn`, by the rules of the model's image (`frameworks/`). docs/design/model-server.md has the whole design.
"""
