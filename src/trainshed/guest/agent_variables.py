"""The names of the environment variables that the agent sets for our code inside a job."""

JOB_FOLDER = "TRAINSHED_JOB_FOLDER"  # A folder that the agent and the job both see, at the same path.
JOB_NAME = "TRAINSHED_JOB_NAME"
# A requirements file that the agent has installed already, as the SDK's own pip command names it.
INSTALLED = "TRAINSHED_INSTALLED_REQUIREMENTS"
BREAKPOINT_WAIT = "TRAINSHED_BREAKPOINT_WAIT_S"  # How long a breakpoint waits for `trainshed debug`.
# These two are set in a warm job whose command is an SDK's script, which starts the user's. See startup.py.
WARM_BIN = "TRAINSHED_WARM_BIN"  # The folder of the job's Python.
INIT_SOCKET = "TRAINSHED_INIT"  # The socket of the job's first process.
