"""Builds what the CLI and the console show of a job of any kind. `protocol/job_summary.py` explains the fields."""

import math
import re
import time
from dataclasses import dataclass
from typing import Any

from trainshed.model.jobs.job import Job
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.hyperparameters import unquote_hyperparameter
from trainshed.model.plans.secret_mask import SecretMask
from trainshed.model.plans.toolkit import script_settings
from trainshed.protocol.job_summary import JobDetails, JobSummary
from trainshed.protocol.sagemaker.common.job_details import (
    cause_of,
    facts_beyond_describe,
    phase_word,
    plain,
    waiting_for,
)
from trainshed.service.jobs.actions import Jobs
from trainshed.service.jobs.queue import Queue
from trainshed.service.jobs.warm_pools import WarmPools
from trainshed.service.operations.table import OperationTable
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.results.checkpoints import CheckpointExports
from trainshed.service.results.results import Results
from trainshed.store.keys import Key, KeyKind
from trainshed.store.store import Store

_FUNCTION = "sagemaker_function"  # The hyperparameter that names a remote function.
# A script's path, such as `/opt/ml/code/train.py`. The group is its file name.
_SCRIPT_PATH = re.compile(r"(?:[\w./-]*/)?([\w.-]+\.(?:py|sh|R|jar))")


@dataclass
class JobSummaries:
    """Gathers the facts about a job from the parts of the service that hold them."""

    store: Store
    config: LiveConfig
    results: Results
    checkpoints: CheckpointExports
    pools: WarmPools
    queue: Queue
    jobs: Jobs
    operations: OperationTable

    def summarize(self, job: Job) -> JobSummary:
        """Return a job's row in a list."""
        spec = job.spec
        groups = [f"{group.count} x {group.instance_type}" for group in spec.instance_groups]
        return {
            "kind": spec.kind.value,
            "name": job.name,
            "id": job.id,
            "reference": self.jobs.reference(job.spec.ref),
            "address": f"{spec.kind.value}/{job.id}",
            "status": job.status.value,
            "phase": phase_word(job, job.phase),
            "created_at": job.created_at,
            "ended_at": job.ended_at,
            "waiting_for": waiting_for(job),
            "cause": cause_of(job),
            "submitted_by": spec.submitted_by,
            "program": _program(spec),
            "instances": ", ".join(group.removeprefix("1 x ") for group in groups),
            "attempt_count": len(job.attempts),
        }

    def details(self, job: Job, caller: Key) -> JobDetails:
        """Return the summary with all else that `show` and the job's page say."""
        spec = job.spec
        now = time.time()
        facts = self._own_facts(job)
        parent = self.store.catalog.parent_of(job.id)
        pool = self.pools.use_of(job.id)
        final_metrics = self.store.metrics.final(job.id)
        return {
            **self.summarize(job),
            "now": now,
            "activity": spec.kind.activity,
            "parent": plain(parent),
            "tags": self.store.catalog.tags(spec.ref),
            "is_read_only": caller.kind is KeyKind.READ_ONLY,
            "is_function": _FUNCTION in spec.hyperparameters,
            "image": spec.image,
            "hosts": list(spec.hosts),
            "instance_groups": plain(spec.instance_groups),
            "spot": spec.spot,
            "max_retries": spec.max_retries,
            "stop_grace_s": facts["stop_grace_s"],
            "hyperparameters": _shown_hyperparameters(spec),
            "defines_metrics": bool(spec.metric_rules),
            "inputs": [
                {
                    "name": channel.name,
                    "source": str(channel.source),
                    "mode": channel.mode.value,
                    "file_system": channel.file_system,
                }
                for channel in spec.channels
            ],
            "outputs": [{"name": output.name, "location": str(output.location)} for output in spec.outputs],
            "checkpoints": str(spec.checkpoints.location) if spec.checkpoints else None,
            "model": str(self.results.model_location(job)) if spec.kind.saves_model else None,
            "queue_position": facts["queue_position"],
            "warm_pool": pool.status.value if pool else None,
            "timeline": facts["timeline"],
            "attempts": facts["attempts"],
            "runtime_s": job.runtime_s(job.ended_at or now),
            "environment": facts["environment"],
            "staged": facts["staged"],
            "usage": facts["usage"],
            "log_lines": facts["log_lines"],
            "final_metrics": {
                point.name: point.value for point in final_metrics if math.isfinite(point.value)
            },
            "notices": facts["notices"],
            "failure_reason": job.failure_reason,
            "failed_host": job.ending.host if job.ending and job.failure_reason else None,
            "diagnosis": facts["diagnosis"],
        }

    def describe(self, job: Job) -> dict[str, Any]:
        """Return what `show --json` prints: the answer of the kind's Describe, and our facts under `Trainshed`."""
        return {
            **self.operations.job_apis[job.spec.kind].describe_job(job),
            "Trainshed": self._own_facts(job),
        }

    def _own_facts(self, job: Job) -> dict[str, Any]:
        """Return what we know of a job that AWS's Describe has no field for."""
        facts = facts_beyond_describe(job)
        facts["log_lines"] = self.store.logs.line_count(job.id)
        facts["stop_grace_s"] = self.config.current.stop_grace_s
        facts["queue_position"] = self.queue.position(job.id)
        facts["notices"] += self.results.change_notices(job)
        if takeover := self.checkpoints.describe_takeover(job):
            facts["notices"].append(takeover)
        return facts


def _program(spec: JobSpec) -> str | None:
    """Return the name of the job's function or script. The rest of a command line may hold secrets."""
    if _FUNCTION in spec.hyperparameters:
        return unquote_hyperparameter(spec.hyperparameters[_FUNCTION])
    if script := script_settings(spec.hyperparameters, spec.variables):
        entry_point, _source = script
        return entry_point
    for word in spec.entrypoint:
        if path := _SCRIPT_PATH.fullmatch(word):
            return path[1]
    return None


def _shown_hyperparameters(spec: JobSpec) -> dict[str, str]:
    """Return the hyperparameters with their secrets hidden, and without a remote function's pickled call."""
    mask = SecretMask(spec)
    return {
        name: mask.text(value)
        for name, value in spec.hyperparameters.items()
        if not name.startswith(f"{_FUNCTION}_")
    }
