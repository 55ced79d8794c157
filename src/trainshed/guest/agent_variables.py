"""The environment variables through which the agent speaks to this package."""

JOB_FOLDER = "TRAINSHED_JOB_FOLDER"
JOB_NAME = "TRAINSHED_JOB_NAME"
# The requirements file that is in a layer already, as the SDK's pip command names it.
INSTALLED = "TRAINSHED_INSTALLED_REQUIREMENTS"
BREAKPOINT_WAIT = "TRAINSHED_BREAKPOINT_WAIT_S"
# In a warm job whose command is an SDK's driver: the folder of the job's Python, and its first process's socket.
WARM_BIN = "TRAINSHED_WARM_BIN"
INIT_SOCKET = "TRAINSHED_INIT"
