"""The agent: the process that runs one host of one job, from its plan to its ending.

Start with host.py, which calls the rest in order. An agent is started by nursery.py on the service's machine,
and by `ray` and tethered.py on a Ray node.

- Before the command: `prepare` leads. It uses `environments` for Python and packages, `inputs` for data and
  code, and `isolation` for the sandbox or container.
- While it runs: `monitor` watches it, and `checkpoints` stores its saves.
- After it: `outputs` uploads what it saved.
- Throughout: `control` talks to the service, and `transfer` moves files to and from the object store.
- For a model: `inference` runs its server, and feeds that the records of a transform job.

Our code that runs inside the job is in `trainshed.guest`.
"""
