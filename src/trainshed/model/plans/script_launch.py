"""The command line with which the training toolkit starts a user's script.

The toolkit is sagemaker-training, which starts the script in AWS's framework images. `agent/prepare/program.py`
starts a script in the same way outside a container. toolkit.py has the toolkit's other rules.

    train.py, in code with a setup.py    python -m train --epochs 3
    train.py                             python -- train.py --epochs 3
    train.sh                             /bin/sh -c './train.sh --epochs 3'
"""

import re
import shlex
from collections.abc import Sequence

from trainshed.model.errors import TrainshedError
from trainshed.model.record import Record


class ScriptLaunch(Record, frozen=True, kw_only=True):
    """How the toolkit starts a script."""

    argv: tuple[str, ...]  # Begins with "python" or "/bin/sh".
    installs_requirements: bool  # The code's requirements.txt is installed first, if it has one.
    installs_package: bool  # The code has a setup.py, and is installed before it runs.
    needs_execute_bit: bool  # The script is run as a program, and not by Python.


def script_launch(
    entry_point: str, arguments: Sequence[str], *, has_setup_py: bool, split_arguments: bool
) -> ScriptLaunch:
    """Return how a script starts: as a module of an installed package, as a Python file, or as a program.

    With `split_arguments`, a shell gets the arguments unquoted and splits them at spaces, as in older toolkits.
    Raises TrainshedError for an entry point that the toolkit refuses.
    """
    _check_entry_point(entry_point)
    is_package = has_setup_py and not entry_point.endswith(".sh")
    is_python = is_package or entry_point.endswith(".py")
    if is_package:
        program = ["python", "-m", entry_point.removesuffix(".py")]
    elif is_python:
        program = ["python", "--", entry_point]
    else:
        program = [f"./{entry_point}"]

    if split_arguments:
        argv = ["/bin/sh", "-c", " ".join([*program, *arguments])]
    elif is_python:
        argv = [*program, *arguments]
    else:
        # The entry point needs no quotes, since its characters have been checked.
        argv = ["/bin/sh", "-c", f"./{entry_point} {shlex.join(arguments)}"]

    return ScriptLaunch(
        argv=tuple(argv),
        installs_requirements=is_python,
        installs_package=is_package,
        needs_execute_bit=not is_python,
    )


def _check_entry_point(name: str) -> None:
    """Raise unless the name is a plain relative path, such as `src/train.py`."""
    if forbidden := sorted(set(re.findall(r"[^A-Za-z0-9._+/-]", name))):
        fault = f"contains {', '.join(map(repr, forbidden))}"
    elif not name:
        fault = "is empty"
    elif name[0] in "+-/":
        fault = f"starts with {name[0]!r}"
    elif {"", ".", ".."} & set(name.split("/")):
        fault = "has an empty, '.' or '..' part"
    else:
        return
    raise TrainshedError(
        f"The entry point {name!r} {fault}, which SageMaker's training toolkit refuses.",
        "Give a path inside the source folder, made of letters, digits and . _ + - /, such as train.py.",
    )
