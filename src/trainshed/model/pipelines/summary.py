"""An execution as the command line and the console see it. service/commands/execution_summaries.py makes it."""

from trainshed.model.pipelines.records import Execution, StepRun, StepType
from trainshed.model.record import Record


class StepSummary(Record, frozen=True, kw_only=True):
    """One step of the definition, whether it has run or not."""

    name: str
    type: StepType
    display_name: str | None
    depends_on: tuple[str, ...]
    condition: str | None  # The Condition step that has it in a branch.
    branch: bool | None  # The outcome for which it runs.
    state: str  # The value of a StepStatus, or "waiting" if it may yet start, or "skipped" if it will not.
    runs: tuple[StepRun, ...]  # Its attempts, oldest first, without their requests and properties.


class ExecutionSummary(Record, frozen=True):
    """An execution with all its steps, each after those that it depends on."""

    execution: Execution
    steps: list[StepSummary]
