"""What runs next, on random graphs, with random failures, orders of ending and crashes."""

import random
from typing import NamedTuple

import pytest

from trainshed.model.pipelines.graph import Branch, Graph, next_steps, plan_selection, ruled_out
from trainshed.model.pipelines.values import PipelineError

SEEDS = range(300)


class World(NamedTuple):
    """A graph, and how each of its steps will end if it runs."""

    graph: Graph
    failing: set
    outcomes: dict  # Of the Condition steps.


def random_world(dice):
    names = [f"s{number}" for number in range(dice.randint(1, 25))]
    depends_on, branches, outcomes = {}, {}, {}
    for place, name in enumerate(names):
        needed = dice.sample(names[:place], min(place, dice.randint(0, 3)))
        if outcomes and dice.random() < 0.3:
            branches[name] = Branch(dice.choice(list(outcomes)), dice.random() < 0.5)
            needed.append(branches[name].condition)
        depends_on[name] = tuple(dict.fromkeys(needed))
        if dice.random() < 0.25:
            outcomes[name] = dice.random() < 0.5
    failing = {name for name in names if dice.random() < 0.1}
    dice.shuffle(names)
    return World(Graph({name: depends_on[name] for name in names}, branches), failing, outcomes)


def must_run(world):
    """Work out by plain recursion which steps are due, without the code under test."""
    known = {}

    def runs(name):
        if name not in known:
            branch = world.graph.branches.get(name)
            is_taken = branch is None or world.outcomes[branch.condition] == branch.outcome
            needed = world.graph.depends_on[name]
            known[name] = is_taken and all(runs(each) and each not in world.failing for each in needed)
        return known[name]

    return {name for name in world.graph.depends_on if runs(name)}


def execute(world, dice, successes, barred=()):
    """Drive the graph as the controller does, and return the steps in the order of their starts."""
    graph = world.graph
    started, running = [], []
    taken = {*barred, *successes}
    ready = next_steps(graph, successes, taken, None)
    limit = dice.randint(1, 6)
    while ready or running:
        taken.update(ready)
        while ready and len(running) < limit:
            name = ready.pop(0)
            assert successes.keys() >= set(graph.depends_on[name])
            started.append(name)
            running.append(name)
        ended = running.pop(dice.randrange(len(running)))
        if ended not in world.failing:
            successes[ended] = world.outcomes.get(ended)
        if dice.random() < 0.2:
            # A crash loses the queue, and whatever had not yet followed from that ending.
            taken = {*barred, *successes, *started}
            ready = next_steps(graph, successes, taken, None)
        else:
            ready += next_steps(graph, successes, taken, ended)
    return started


def test_exactly_the_steps_that_are_due_run_once_each():
    for seed in SEEDS:
        dice = random.Random(seed)
        world = random_world(dice)
        successes = {}
        started = execute(world, dice, successes)
        assert sorted(started) == sorted(must_run(world)), seed
        given_up = world.failing.intersection(started)
        assert ruled_out(world.graph, successes, given_up) == world.graph.depends_on.keys() - successes.keys()


def test_a_retry_runs_the_rest_and_repeats_no_success():
    for seed in SEEDS:
        dice = random.Random(seed)
        world = random_world(dice)
        successes = {}
        execute(world, dice, successes)
        kept = set(successes)
        mended = world._replace(failing=set())
        assert sorted(execute(mended, dice, successes)) == sorted(must_run(mended) - kept), seed


def test_a_selection_runs_its_due_steps_and_copies_nothing_that_follows_them():
    for seed in SEEDS:
        dice = random.Random(seed)
        world = random_world(dice)._replace(failing=set())
        graph = world.graph
        earlier = {}
        execute(world, dice, earlier)
        selected = dice.sample(graph.order, dice.randint(1, min(4, len(graph.order))))
        to_run, copied = plan_selection(graph, selected, earlier)
        assert graph.with_descendants(selected).isdisjoint(copied), seed
        barred = set(graph.order) - set(to_run)
        started = execute(world, dice, {name: earlier[name] for name in copied}, barred)
        assert set(selected) <= set(to_run)
        assert sorted(started) == sorted(must_run(world).intersection(to_run)), seed


def test_a_selection_cannot_copy_a_step_that_did_not_succeed():
    with pytest.raises(PipelineError, match="need the step 'a'"):
        plan_selection(Graph({"a": (), "b": ("a",)}, {}), ["b"], {})
