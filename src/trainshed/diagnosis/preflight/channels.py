"""Finds the SM_CHANNEL_ variables that the script reads and the job does not have.

Preflight checks a job's code before it runs. A channel is a named input of the job, and the channel `train`
has its folder in the variable SM_CHANNEL_TRAIN. The `steps` are the imports, calls and subscripts that the
script is sure to reach (see `flow.py`).
"""

import ast
import re
from collections.abc import Iterator, Sequence

from trainshed.diagnosis.preflight.code import Code, Module, text_of
from trainshed.diagnosis.preflight.facts import Finding, PreflightJob
from trainshed.diagnosis.preflight.flow import CertainStep

_PREFIX = "SM_CHANNEL_"
_CHANGES_VARIABLES = ("os.environ.setdefault", "os.environ.update", "os.putenv")


def check_channels(job: PreflightJob, code: Code, steps: Sequence[CertainStep]) -> Iterator[Finding]:
    """Yield a finding for each channel that the script is sure to read, and that the job lacks."""
    # The variables that need no finding: those that the job has, and later those that were reported.
    settled = {_variable(name) for name in job.channels} | job.variables.keys()
    for module, node in steps:
        if _PREFIX.encode() not in module.source:
            continue
        name, is_required = _looked_up(module, node)
        if not name.startswith(_PREFIX) or name in settled:
            continue
        if any(_may_set(each, name) for each in code.modules):
            continue
        # A channel that the code never mentions, and whose name is similar, was probably meant to be this one.
        unread = [channel for channel in job.channels if not _is_mentioned(code, channel)]
        alike = next((channel for channel in unread if _is_alike(_variable(channel), name)), None)
        # `get` is how a script asks for a channel that it can do without.
        if not is_required and not alike:
            continue
        settled.add(name)
        wanted = name.removeprefix(_PREFIX).lower()
        has = f"Its channels: {', '.join(job.channels)}." if job.channels else "It has no inputs at all."
        fix = f"Pass one: --channel {wanted}=PATH, or fit({{'{wanted}': URI}})."
        if alike:
            fix = f"Rename the channel {alike} to {wanted}, or read {_variable(alike)}."
        summary = f"The script reads {name}, and the job has no such channel. {has}"
        yield Finding("channel", summary, fix, module.path, node.lineno)


def _variable(channel: str) -> str:
    return _PREFIX + channel.upper()


def _looked_up(module: Module, node: ast.AST) -> tuple[str, bool]:
    """Return the environment variable that `node` reads, and whether the read raises if it is missing.

    `os.environ["A"]` gives ("A", True), and `os.getenv("A")` gives ("A", False). The name is "" for any other
    node, and for a read that has a default.
    """
    if isinstance(node, ast.Subscript):
        if isinstance(node.ctx, ast.Load) and module.dotted(node.value) == "os.environ":
            return text_of(node.slice) or "", True
    elif isinstance(node, ast.Call) and module.dotted(node.func) in ("os.environ.get", "os.getenv"):
        has_default = len(node.args) != 1 or node.keywords
        if not has_default:
            return text_of(node.args[0]) or "", False
    return "", False


def _may_set(module: Module, name: str) -> bool:
    """Return whether the module may set this environment variable itself. A computed name may be any."""
    for node in module.nodes:
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            if module.dotted(node.value) == "os.environ" and text_of(node.slice) in (name, None):
                return True
        elif isinstance(node, ast.Call):
            called = module.dotted(node.func)
            key = text_of(node.args[0]) if node.args else None
            if called.endswith("load_dotenv") or (called in _CHANGES_VARIABLES and key in (name, None)):
                return True
    return False


def _is_mentioned(code: Code, channel: str) -> bool:
    """Return whether the code names a channel's variable or its folder."""
    pattern = rf"{re.escape(_variable(channel))}\b|input/data/{re.escape(channel)}\b"
    return any(re.search(pattern.encode(), module.source) for module in code.modules)


def _is_alike(one: str, other: str) -> bool:
    """Return whether one name is the start of the other, as TRAIN is of TRAINING."""
    one = one.replace("-", "_")
    other = other.replace("-", "_")
    return one.startswith(other) or other.startswith(one)
