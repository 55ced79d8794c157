"""The path of a new job, stopped at its plans."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from trainshed.agent.prepare.program import script_command, script_variables
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.plan import ServiceAccess, ToolkitScript
from trainshed.model.plans.planning import plan_host
from trainshed.protocol.sagemaker.job_details import plain

if TYPE_CHECKING:
    from trainshed.service.core import Service


def dry_run(service: Service, spec: JobSpec) -> dict[str, Any]:
    service.reload_config()
    gpus, problem, notice, _ = service.scheduler.appraise(spec)
    access = ServiceAccess(service.endpoint, "", "")
    plans = [
        plan_host(
            spec,
            host,
            attempt=1,
            gpus=service.placement.gpus[:gpus],
            access=access,
            config=service.config,
            service_variables={},
        )
        for host in spec.hosts
    ]
    first = plans[0]
    if isinstance(first.program, ToolkitScript):
        command = script_command(first, first.program, has_setup_py=False)[0]
        variables = first.variables | script_variables(first, first.program, "/opt/ml")
    else:
        command, variables = first.program.argv, first.variables
    # The caller's variables and the config may hold tokens.
    hidden = ("service", "passed_variables", "config")
    shown = [{name: value for name, value in plain(plan).items() if name not in hidden} for plan in plans]
    notices = [
        *spec.notices,
        *spec.options.notices,
        *filter(None, (notice, problem and f"The job would fail. {problem}")),
    ]
    return {"plans": shown, "command": command, "variables": variables, "notices": notices}
