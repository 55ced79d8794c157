"""mpi4py in environments whose Python has no wheel of it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from support.components import program
from support.package_index import Machine
from trainshed.agent.environments.images.builder import build_environment
from trainshed.agent.environments.images.catalog import recipe_for
from trainshed.agent.environments.images.recipe import Recipe
from trainshed.model.images.names import parse_image
from trainshed.model.plans.variables import passed_variables

TORCH = f"pytorch-training:2.3-cpu-py3{sys.version_info.minor}"
SUM_OF_RANKS = """
from mpi4py import MPI
total = MPI.COMM_WORLD.allreduce(MPI.COMM_WORLD.rank + 1)
if MPI.COMM_WORLD.rank == 0:
    print(total, MPI.get_vendor())
"""


@pytest.mark.parametrize(("has_compiler", "reason"), [(False, "no C compiler"), (True, "uv says")])
def test_an_mpi4py_that_cannot_be_compiled_is_left_out_and_named(tmp_path, has_compiler, reason):
    machine = Machine(tmp_path)
    machine.publish_image(TORCH, without=["mpi4py"])

    with machine.serving_index():
        machine.variables["PATH"] = str(Path(program("cc")).parent if has_compiler else tmp_path)
        chosen = machine.choose(TORCH)

    assert "The image has mpi4py, which could not be installed." in chosen.differences
    assert any(line.startswith("mpi4py is left out") and reason in line for line in machine.said)


@pytest.mark.full
def test_python_37_gets_an_mpi4py_that_needs_no_other_environment(tmp_path):
    """Needs PyPI, and Python 3.7 or the means to download it."""
    program("cc")
    image = recipe_for(parse_image("tensorflow-training:2.4.1-cpu-py37"))
    only_mpi = Recipe(
        python=image.python, companions=tuple(name for name in image.companions if "mpi" in name)
    )

    def build(recipe):
        cache, variables = tmp_path / "a cache", passed_variables(os.environ)
        return Path(build_environment(recipe, purpose="MPI", cache=cache, variables=variables, say=print))

    first = build(only_mpi)
    second = build(replace(only_mpi, packages=("six",)))
    shutil.rmtree(first.parents[1])

    mpirun = [second.with_name("mpirun"), "--allow-run-as-root", "--oversubscribe", "-np", "2"]
    local_only = ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
    printed = subprocess.check_output([*mpirun, *local_only, second, "-c", SUM_OF_RANKS], text=True)
    assert (second.parents[1] / "lib" / "python3.7").is_dir()
    assert printed == "3 ('Open MPI', (4, 1, 8))\n"
