"""Answers `--dry-run`: makes the plans that a job's hosts would get, and starts nothing."""

from dataclasses import dataclass
from typing import Any

from trainshed.agent.prepare.program import script_command, script_variables
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.plan import ServiceAccess, ToolkitScript
from trainshed.model.plans.planning import plan_host
from trainshed.protocol.sagemaker.common.job_details import plain
from trainshed.service.jobs.admission import Admission
from trainshed.service.placement.api import Placement
from trainshed.service.process.addresses import Addresses
from trainshed.service.process.live_config import LiveConfig


@dataclass
class DryRun:
    """Plans a job as the scheduler would."""

    config: LiveConfig
    addresses: Addresses
    placement: Placement
    admission: Admission

    def plan(self, spec: JobSpec) -> dict[str, Any]:
        """Return the plans, the first host's command and variables, and the notices.

        `refusal` says why the machine could not run the job, and is None if it could.
        """
        self.config.reload()
        needs = self.admission.check(spec)  # What the job needs, and why it could never have that, if so.
        # Nothing will run, so the plans need no real key to the service.
        access = ServiceAccess(self.addresses.endpoint, access_key_id="", secret="")
        plans = [
            plan_host(
                spec,
                host,
                attempt=1,
                gpus=self.placement.gpus[: needs.gpus],
                access=access,
                config=self.config.current,
                service_variables={},
            )
            for host in spec.hosts
        ]
        first = plans[0]
        if isinstance(first.program, ToolkitScript):
            command, _launch = script_command(first, first.program, has_setup_py=False)
            variables = first.variables | script_variables(first, first.program, base="/opt/ml")
        else:
            command = first.program.argv
            variables = first.variables
        # These fields of a plan are for secrets or may hold some: the job's key, the shell's variables and the config.
        hidden = ("service", "passed_variables", "config")
        shown = [{name: value for name, value in plain(plan).items() if name not in hidden} for plan in plans]
        notices = [*spec.notices, *spec.options.notices]
        if needs.notice:
            notices.append(needs.notice)
        if needs.problem:
            notices.append(f"The job would fail. {needs.problem}")
        return {
            "plans": shown,
            "command": command,
            "variables": variables,
            "notices": notices,
            "refusal": needs.problem or None,
        }
