"""Summarizes a pipeline execution for the command line and the console: every step, with its state and attempts."""

from msgspec.structs import replace

from trainshed.model.pipelines.records import Execution, StepRun, StepStatus
from trainshed.model.pipelines.summary import ExecutionSummary, StepSummary
from trainshed.service.controllers.pipelines.executions import Executions


def summarize_execution(executions: Executions, name: str) -> ExecutionSummary:
    """Return the summary. Raises NotFound."""
    from trainshed.model.pipelines.graph import ruled_out

    execution = executions.get(name)
    definition = executions.definition(name)
    graph = definition.graph
    attempts: dict[str, list[StepRun]] = {step: [] for step in graph.order}
    for run in executions.runs(name):
        # A run is one attempt of one step. The summary leaves out its bulky fields.
        attempts[run.step].append(replace(run, request=None, cache_key=None, properties={}))
    states = {step: _state(execution, runs[-1]) for step, runs in attempts.items() if runs}

    # Find the steps that can never run now. `successes` gives each step that has succeeded its outcome, which is
    # True or False for a Condition step, and None for any other.
    successes = {step: attempts[step][-1].outcome for step, state in states.items() if state == "succeeded"}
    given_up = [step for step, state in states.items() if state in ("failed", "stopped")]
    if execution.selected is not None:
        # A selective execution runs only the selected steps. Any other has a success only if that was copied
        # from an earlier execution.
        unselected = attempts.keys() - set(execution.selected)
        given_up += unselected - successes.keys()
    skipped = set(graph.order) if execution.status.is_final else ruled_out(graph, successes, given_up)

    steps = []
    for step in graph.order:
        branch = graph.branches.get(step)  # Set if a Condition step decides whether this step runs.
        steps.append(
            StepSummary(
                name=step,
                type=definition.steps[step].type,
                display_name=definition.steps[step].display_name,
                depends_on=graph.depends_on[step],
                condition=branch.condition if branch else None,
                branch=branch.outcome if branch else None,
                state=states.get(step, "skipped" if step in skipped else "waiting"),
                runs=tuple(attempts[step]),
            )
        )
    return ExecutionSummary(execution, steps)


def _state(execution: Execution, latest: StepRun) -> str:
    """Return the state of a step that has run. It waits if a retry, of itself or of the execution, is due."""
    if latest.status is StepStatus.SUCCEEDED or execution.status.is_final:
        return latest.status.value
    # Either a retry policy has set a time, or the whole execution was retried after this attempt started.
    is_retried = latest.retry_at is not None or latest.execution_retries < execution.retries
    return "waiting" if is_retried else latest.status.value
