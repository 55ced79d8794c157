"""Our code that runs inside a job. It may run in the job's own Python, so it uses only 3.7's standard library.

The agent stays outside the job. It starts a command in these steps:

1. It forks, or has a fork server (`warm`) fork, and that process calls `init.start`.
2. `sandbox` gives the process its own view of the machine, with the system calls in `linux`.
3. `init` stays as the job's first process, and takes the agent's requests as `messages`.
4. For each command it forks again, and `launch` turns that fork into the command.
5. `startup` runs as each Python of the job starts, and brings in `debugger` and `gloo` when they are needed.

The command is the user's script, or `function` for a remote function, or one of `launchers` for a distributed
job.
"""
