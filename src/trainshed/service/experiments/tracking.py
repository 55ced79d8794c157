"""Keeps the records of experiments. Operations call it, and so do jobs and pipelines that name an experiment.

An experiment holds trials, and a trial holds trial components. A run is a component that the SDK's `Run`
makes. A job gets a component of its own, which can be a member of a trial and of a run. An artifact records a file by
its URI, for lineage. Names compare without case, so records are looked up in lower case.
`model/experiments/records.py` has the records.
"""

import time
from collections.abc import Mapping
from typing import Any

from trainshed.model.account import OWNER_KEY_ID
from trainshed.model.experiments.job_component import component_name, job_outputs, new_job_component
from trainshed.model.experiments.records import (
    Experiment,
    ExperimentTrial,
    LineageArtifact,
    Tracked,
    TrialComponent,
)
from trainshed.model.jobs.failure_reason import MAX_FAILURE_REASON_LENGTH
from trainshed.model.jobs.job import Job, Status
from trainshed.model.resources import Kind, Ref, Submitter
from trainshed.protocol.sagemaker.common.spelling import aws_name
from trainshed.service.controllers.resources import Resources
from trainshed.service.process.waiters import Waiters
from trainshed.store.records.catalog import Creation
from trainshed.store.store import Store


class Experiments:
    """The experiments, trials, trial components and artifacts. Each method joins its caller's transaction."""

    def __init__(self, store: Store, waiters: Waiters) -> None:
        self._store = store
        self._table = store.experiments
        self.experiments = Resources(store, waiters, Kind.EXPERIMENT, Experiment)
        self.trials = Resources(store, waiters, Kind.TRIAL, ExperimentTrial)
        self.components = Resources(store, waiters, Kind.TRIAL_COMPONENT, TrialComponent)
        self.artifacts = Resources(store, waiters, Kind.ARTIFACT, LineageArtifact)
        self.by_kind: dict[Kind, Resources[Any]] = {
            Kind.EXPERIMENT: self.experiments,
            Kind.TRIAL: self.trials,
            Kind.TRIAL_COMPONENT: self.components,
            Kind.ARTIFACT: self.artifacts,
        }

    def add(self, record: Tracked, tags: Mapping[str, str], token: str | None = None) -> None:
        """Store a record whose name is free. A trial becomes a member of its experiment, which must exist."""
        with self._store.database.transaction():
            # Describe echoes nothing of the request, so that is not kept.
            self.by_kind[record.kind].add(record, Creation({}, tags, token))
            if isinstance(record, ExperimentTrial):
                self._table.add_member(Ref(Kind.EXPERIMENT, record.experiment_name.lower()), record.ref)

    def ensure_trial(
        self,
        experiment_name: str,
        trial_name: str,
        *,
        submitter: Submitter,
        region: str,
        source_arn: str | None = None,
    ) -> None:
        """Create a trial unless it exists, and its experiment too. `source_arn` is what the trial is made for."""
        if self._exists(Kind.TRIAL, trial_name):
            return
        with self._store.database.transaction():
            if not self._exists(Kind.EXPERIMENT, experiment_name):
                self.add(Experiment(**new_fields(experiment_name, submitter, region)), tags={})
            trial = ExperimentTrial(
                **new_fields(trial_name, submitter, region),
                experiment_name=self.experiments.get(experiment_name.lower()).name,
                source_arn=source_arn,
            )
            self.add(trial, tags={})

    def set_membership(self, trial: Ref, component: Ref, *, is_member: bool) -> None:
        """Put a component in a trial, or take it out."""
        with self._store.database.transaction():
            if is_member:
                self._table.add_member(trial, component)
            else:
                self._table.remove_member(trial, component)
            self._store.search.mark_stale(component)

    def jobs_of(self, run: TrialComponent, limit: int) -> list[TrialComponent]:
        """Return the components of the latest jobs that were started in a run, the oldest first."""
        return [self.components.get(name) for name in reversed(self._table.members(run.ref, limit))]

    def delete_component(self, component: TrialComponent) -> None:
        """Forget a component with its metrics. Its files stay, and so do the metrics of a job that still exists."""
        with self._store.database.transaction():
            for name in self._table.members(component.ref):
                self.components.update(name, run_name=None)  # A deleted run's jobs then belong to no run.
            self._store.metrics.delete(component.id)
            if component.job_id and not self._store.jobs.exists(component.job_id):
                self._store.metrics.delete(component.job_id)
            self._store.catalog.delete(component.ref)

    def notices_for(self, job: Job, creation: Creation) -> list[str]:
        """Return a notice if a new job names a run that `record_job` cannot put it in."""
        run_name = creation.request.get("ExperimentConfig", {}).get("RunName")
        if not run_name or self._may_join(job, run_name):
            return []
        if self._exists(Kind.TRIAL_COMPONENT, run_name):
            return [f"The job is not recorded in the run {run_name}, which belongs to another key."]
        return [f"The job is not recorded in the run {run_name}, which does not exist. Create the run first."]

    def record_job(self, job: Job, creation: Creation) -> None:
        """Make the component of a new job whose request has an ExperimentConfig."""
        config = creation.request.get("ExperimentConfig")
        if not config:
            return
        run_name = config.get("RunName")
        if run_name and not self._may_join(job, run_name):
            run_name = None
        component = self._add_job_component(
            job, creation.tags, config.get("TrialComponentDisplayName"), run_name
        )
        if run_name:
            self._table.add_member(Ref(Kind.TRIAL_COMPONENT, run_name.lower()), component.ref)
        if "ExperimentName" in config or "TrialName" in config:
            trial_name = config.get("TrialName", f"{job.name}-aws-trial")
            experiment_name = config.get("ExperimentName", trial_name)
            self.ensure_trial(
                experiment_name, trial_name, submitter=job.spec.submitter, region=job.spec.region
            )
            self._table.add_member(Ref(Kind.TRIAL, trial_name.lower()), component.ref)

    def ensure_job_component(self, job: Job) -> None:
        """Make a component for a running job that has none. It is in no trial."""
        if self._table.job_component(job.id) is None:
            with self._store.database.transaction():
                self._add_job_component(job, tags={}, display_name=None, run_name=None)

    def record_ending(self, job: Job) -> None:
        """Give a job's component, if it has one, the job's final status and its outputs."""
        name = self._table.job_component(job.id)
        if name is None:
            return
        outputs = self.components.get(name).outputs
        if job.status is Status.COMPLETED:
            outputs = outputs | job_outputs(job)
        self.components.update(
            name,
            primary_status=aws_name(job.status),
            status_message=job.failure_reason[:MAX_FAILURE_REASON_LENGTH] if job.failure_reason else None,
            ended_at=job.ended_at,
            outputs=outputs,
        )

    def _add_job_component(
        self, job: Job, tags: Mapping[str, str], display_name: str | None, run_name: str | None
    ) -> TrialComponent:
        name = component_name(job)
        if self._exists(Kind.TRIAL_COMPONENT, name):  # An earlier job had this name, and its component stays.
            name += "-" + job.id.rpartition("_")[2]  # A job's id is NAME_HEX, and this is the HEX.
        component = new_job_component(job, name, display_name, run_name)
        self.add(component, tags)
        self._table.set_job_component(job.id, component.ref)
        return component

    def _may_join(self, job: Job, run_name: str) -> bool:
        """Return whether the run exists, and the job's submitter may change it."""
        if not self._exists(Kind.TRIAL_COMPONENT, run_name):
            return False
        run = self.components.get(run_name.lower())
        return job.spec.key_id in (OWNER_KEY_ID, run.submitter.key_id)

    def _exists(self, kind: Kind, name: str) -> bool:
        return self._store.catalog.exists(Ref(kind, name.lower()))


def new_fields(name: str, submitter: Submitter, region: str) -> dict[str, Any]:
    """Return the fields that every new experiment, trial, component and artifact needs."""
    now = time.time()
    return {
        "name": name,
        "display_name": name,
        "region": region,
        "created_by": submitter,
        "created_at": now,
        "modified_at": now,
    }
