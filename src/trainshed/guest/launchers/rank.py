"""Starts one rank, that is one process, of an MPI job. mpirun runs `rank [--torch] COMMAND...` for each.

With `--torch`, it first copies Open MPI's variables to the names that torch.distributed reads.
"""

from __future__ import annotations

import importlib.util
import os

# Each of torch's variables, with what follows `OMPI_COMM_WORLD_` in the name of Open MPI's.
_TORCH_NAMES = {
    "RANK": "RANK",
    "WORLD_SIZE": "SIZE",
    "LOCAL_RANK": "LOCAL_RANK",
    "LOCAL_WORLD_SIZE": "LOCAL_SIZE",
}


def main(arguments: list[str]) -> int:
    if arguments[0] == "--torch":
        del arguments[0]
        for torch_name, mpi_suffix in _TORCH_NAMES.items():
            os.environ[torch_name] = os.environ[f"OMPI_COMM_WORLD_{mpi_suffix}"]
    # `-m mpi4py` aborts the job on an exception.
    # Without it, a rank that raises would wait in MPI_Finalize for the others, which wait for it.
    if arguments[0] == "python" and importlib.util.find_spec("mpi4py"):
        arguments = ["python", "-m", "mpi4py", *arguments[1:]]
    os.execvp(arguments[0], arguments)
