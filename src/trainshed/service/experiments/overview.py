"""A run as the console shows it: together with the parameters, metrics and files of the jobs started in it.

A run is the SDK's `Run` in an experiment. The run and each of its jobs have a record, called a trial component. Where
several have a value of one name, a later job's replaces an earlier one's, and the run's own replaces all.
"""

from typing import NamedTuple

from trainshed.model.experiments.records import ComponentFile, TrialComponent
from trainshed.service.experiments.logged import component_statistics
from trainshed.service.experiments.tracking import Experiments
from trainshed.service.metrics.curves import Curve, JsonNumber, for_json, latest_metrics, read_curves
from trainshed.store.metrics import Metrics

_MAX_JOBS = 20  # Only this many of a run's latest jobs are shown.


class RunFile(NamedTuple):
    """An input or an output of a run."""

    name: str
    is_output: bool
    file: ComponentFile


class RunOverview:
    """Reads one run and its jobs. A job's component that is in no run counts as a run of its own."""

    def __init__(self, experiments: Experiments, metrics: Metrics, run: TrialComponent) -> None:
        self._metrics = metrics
        # The trial components: the jobs', oldest first, and then the run's. Later values replace earlier ones.
        self.parts = [*experiments.jobs_of(run, _MAX_JOBS), run]

    def parameters(self) -> dict[str, float | str]:
        return {name: value for part in self.parts for name, value in part.parameters.items()}

    def latest_values(self) -> dict[str, JsonNumber]:
        """Return each metric's latest value. That includes the metrics that were found in a job's output."""
        values = {}
        for owner_id in self._metric_owners():
            for name, point in latest_metrics(self._metrics, owner_id).items():
                values[name] = for_json(point.value)
        return values

    def searchable_metrics(self) -> list[str]:
        """Return the names of the metrics that Search can sort by: those from `log_metric` or MetricDefinitions."""
        return [name for part in self.parts for name in component_statistics(self._metrics, part)]

    async def curves(self, max_points: int) -> list[Curve]:
        """Return one curve for each metric. Of a job with several hosts, that is the first host's."""
        by_name = {}
        for owner_id in self._metric_owners():
            # In reverse, so that the first host's curve is the last to be put under its name.
            for curve in reversed(await read_curves(self._metrics, owner_id, max_points=max_points)):
                if curve.source != "resource":  # The use of CPU, memory and so on is left out.
                    by_name[curve.name] = curve
        return list(by_name.values())

    def files(self) -> list[RunFile]:
        files = {}
        for part in self.parts:
            for is_output, by_name in ((False, part.inputs), (True, part.outputs)):
                for name, file in by_name.items():
                    files[name, is_output] = RunFile(name, is_output, file)
        return list(files.values())

    def _metric_owners(self) -> list[str]:
        """Return the ids that the metrics are stored under: for each part, its job's id if it has one, and its own."""
        return [owner_id for part in self.parts for owner_id in (part.job_id, part.id) if owner_id]
