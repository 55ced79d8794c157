"""Does work in a job's namespaces, which a process cannot leave again."""

import os
from collections.abc import Callable

from trainshed.agent.isolation.box import close_descriptors
from trainshed.model.jobs.errors import AttemptFailed


def in_fork(work: Callable[[], None], *, keep: list[int], hint: str, then: Callable[[], object] = int) -> int:
    """Return the fork's pid once `work` is done."""
    reader, writer = os.pipe()
    pid = os.fork()
    if not pid:
        try:
            close_descriptors(keep=[writer, *keep])
            work()
            os.write(writer, b"done")
            os.close(writer)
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
