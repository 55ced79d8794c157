"""Runs a function in a fork, so that the function can enter a job's Linux namespaces to set up its network.

The agent does not enter them itself, since it could not leave them again.
"""

import os
from collections.abc import Callable

from trainshed.agent.isolation.init_process import close_descriptors
from trainshed.guest import linux
from trainshed.model.jobs.errors import AttemptFailed


def in_fork(
    work: Callable[[], None], *, keep: list[int], hint: str, then: Callable[[], object] | None = None
) -> int:
    """Call `work` in a fork, and return the fork's pid once that is done. The fork then calls `then`, and ends.

    Of our file descriptors, the fork has only `keep`. If `work` raises, this raises AttemptFailed with `hint`.
    """
    # The fork writes "done" or its error to this pipe, and we read until the fork has closed its end.
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:  # This is the fork. It must never return into the agent's code.
        try:
            close_descriptors(keep=[writer, *keep])
            work()
            os.write(writer, b"done")
            os.close(writer)
            if then:
                then()
        except Exception as error:
            os.write(writer, str(error).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as answer:
        if (problem := answer.read()) != "done":
            raise AttemptFailed(f"The job's network cannot be made: {problem}.", hint)
    return pid


def join_network_of(pid: int) -> None:
    """Move the caller, which must be a fork, into the network of another process."""
    # The user namespace comes first, since it gives the right to join the network namespace.
    namespaces = []
    for name in ("user", "net"):
        if not os.path.samefile(f"/proc/{pid}/ns/{name}", f"/proc/self/ns/{name}"):
            namespaces.append(os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY))
    for namespace in namespaces:
        linux.join(namespace)
