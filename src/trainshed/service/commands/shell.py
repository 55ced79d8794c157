"""The way into a job for `trainshed shell` and `trainshed debug`."""

import asyncio
import os
from typing import Any

from msgspec.structs import replace

from trainshed.guest.init import SOCKET_PATH
from trainshed.model.errors import NotFound, WrongState
from trainshed.model.jobs.events import Phase
from trainshed.model.jobs.job import Job
from trainshed.model.jobs.spec import JobSpec
from trainshed.service.core import Service
from trainshed.service.jobs.attempts.folders import attempt_folder
from trainshed.service.operations.table import JOB_APIS
from trainshed.store.records.catalog import Creation
from trainshed.system.workspace import Workspace

_MAX_SHELL_S = 86400


async def way_in(service: Service, job: Job, host: str | None) -> dict[str, Any]:
    """A `socket` or a `container` of a running job. For a finished one, a new job, `made`, to ask for instead."""
    host = host or job.spec.hosts[0]
    if host not in job.spec.hosts:
        raise NotFound(f"The job has no host {host!r}.", f"Its hosts: {', '.join(job.spec.hosts)}.")
    if job.status.is_final:
        return {"made": await _rebuild(service, job.spec)}
    attempt = job.running_attempt
    if attempt is None or attempt.hosts[host].phase is not Phase.RUNNING or attempt.hosts[host].ending:
        raise WrongState(f"The job {job.name} is {job.phase.value}, not training.", "Try again in a moment.")
    workspace = Workspace(attempt_folder(service.home, job.id, attempt.number) / host)
    if job.environment and job.environment.container and workspace.ml.exists():
        from trainshed.agent.isolation.engine import find_engine
        from trainshed.agent.prepare.containerised import container_name

        engine = await asyncio.to_thread(find_engine, service.config.current.container_engine)
        return {"engine": engine.program, "container": container_name(workspace.root)}
    if not os.path.exists(socket := f"{workspace.sandbox_root}{SOCKET_PATH}"):
        raise WrongState(
            f"The job {job.name} has no sandbox on this machine to enter.",
            f"A plain process has its files in {workspace.ml}. A job on a cluster cannot be entered.",
        )
    return {"socket": socket}


def breakpoint_folders(service: Service, job: Job, host: str | None) -> dict[str, str]:
    """Return, for one host or all, the folder in which a paused debugger has its socket."""
    if host and host not in job.spec.hosts:
        raise NotFound(f"The job has no host {host!r}.", f"Its hosts: {', '.join(job.spec.hosts)}.")
    if job.running_attempt is None:
        raise WrongState(
            f"The job {job.name} is not running.", "`trainshed shell` sets a finished job up again."
        )
    folder = attempt_folder(service.home, job.id, job.running_attempt.number)
    return {name: str(Workspace(folder / name).job_folder) for name in ([host] if host else job.spec.hosts)}


async def _rebuild(service: Service, spec: JobSpec) -> str:
    """An ordinary job, so that it waits for its GPUs like any other."""
    name = f"{spec.name[:50].rstrip('-')}-shell-{os.urandom(3).hex()}"
    options = replace(spec.options, check=False, strict=False, faults=())
    limits: dict[str, Any] = {"max_runtime_s": _MAX_SHELL_S, "max_wait_s": None, "max_retries": 0}
    idle = replace(
        spec, name=name, shell=True, options=options, spot=False, keep_alive_s=0, pool_match="", **limits
    )
    request = service.store.catalog.request(spec.ref) | {JOB_APIS[spec.kind].name_field: name}
    await service.jobs.create(idle, Creation(request, tags={}))
    return name
