"""Decides which steps of an execution run next. These are pure functions of the graph and of what has succeeded.

A step is ready when all that it depends on have succeeded and, if it is in a branch, the branch was taken. So a
step after a failure or in the other branch never becomes ready, and an execution ends when nothing runs or is ready.
"""

import graphlib
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from trainshed.model.pipelines.values import PipelineError

# The steps that have succeeded. Each has its outcome if it is a Condition step, and otherwise None.
Successes = Mapping[str, bool | None]


class Branch(NamedTuple):
    """The IfSteps (True) or the ElseSteps (False) of a Condition step."""

    condition: str
    outcome: bool


class Graph:
    """The steps of a definition, and the edges between them."""

    def __init__(self, depends_on: Mapping[str, tuple[str, ...]], branches: Mapping[str, Branch]) -> None:
        """`depends_on` has every step, and includes the edge to a branch's condition. A cycle raises PipelineError."""
        self.depends_on = depends_on
        self.branches = branches
        self.dependents: dict[str, list[str]] = {name: [] for name in depends_on}
        for name, needed in depends_on.items():
            for each in needed:
                self.dependents[each].append(name)
        try:
            # Each step comes after all that it depends on.
            self.order = list(graphlib.TopologicalSorter(depends_on).static_order())
        except graphlib.CycleError as error:
            raise PipelineError(
                f"These steps wait for each other in a cycle: {' -> '.join(error.args[1])}.",
                "Remove one of the dependencies.",
            ) from None

    def with_descendants(self, names: Iterable[str]) -> set[str]:
        """Return these steps and all that depend on them, directly or not."""
        return _reachable(names, self.dependents)

    def with_ancestors(self, names: Iterable[str]) -> set[str]:
        """Return these steps and all that they depend on, directly or not."""
        return _reachable(names, self.depends_on)


def next_steps(graph: Graph, successes: Successes, excluded: Container[str], after: str | None) -> list[str]:
    """Return the steps that are ready, leaving out those in `excluded`, which have started or must not start.

    `after` is the step that has just succeeded. Only its dependents are looked at, so a step's cost does not
    grow with the pipeline. None looks at every step.
    """
    candidates = graph.order if after is None else graph.dependents[after]
    return [name for name in candidates if name not in excluded and is_ready(graph, successes, name)]


def is_ready(graph: Graph, successes: Successes, name: str) -> bool:
    """Return whether all of a step's dependencies have succeeded and, if it is in a branch, that branch was taken."""
    # The last dependency is the likeliest to be unfinished, so looking at it first usually ends the check at once.
    if not all(each in successes for each in reversed(graph.depends_on[name])):
        return False
    branch = graph.branches.get(name)
    return branch is None or successes[branch.condition] == branch.outcome


def ruled_out(graph: Graph, successes: Successes, given_up: Iterable[str]) -> set[str]:
    """Return the steps that cannot succeed any more: those given up, the branches not taken, and all after them."""
    not_taken = [
        name
        for name, branch in graph.branches.items()
        if branch.condition in successes and successes[branch.condition] != branch.outcome
    ]
    return graph.with_descendants([*given_up, *not_taken])


def plan_selection(graph: Graph, selected: Iterable[str], earlier: Successes) -> tuple[list[str], list[str]]:
    """Return the steps that a selective execution may run, and those that it copies from the earlier execution.

    A selective execution runs only the `selected` steps of a pipeline. `earlier` has the earlier execution's successes.
    A step between two selected ones runs too, since its earlier result would be out of date. Raises
    PipelineError if a step that must be copied did not succeed.
    """
    selected = list(selected)
    needed = graph.with_ancestors(selected)
    to_run = needed & graph.with_descendants(selected)
    copied: dict[str, bool | None] = {}
    upstream = needed - to_run
    for name in graph.order:
        # This replays the earlier execution, so a step in a branch that it did not take is never ready.
        if name in upstream and is_ready(graph, copied, name):
            if name not in earlier:
                raise PipelineError(
                    f"The selected steps need the step {name!r}, which has not succeeded in a source execution.",
                    "Select it too, or name an execution in which it succeeded.",
                )
            copied[name] = earlier[name]
    return [name for name in graph.order if name in to_run], list(copied)


def _reachable(starts: Iterable[str], edges: Mapping[str, Iterable[str]]) -> set[str]:
    found = set(starts)
    pending = list(found)
    while pending:
        for name in edges[pending.pop()]:
            if name not in found:
                found.add(name)
                pending.append(name)
    return found
