"""Finds the socket or the container through which `trainshed shell` and `trainshed debug` get into a job."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from trainshed.guest.init import SOCKET_PATH
from trainshed.model.errors import WrongState
from trainshed.model.jobs.events import Phase
from trainshed.model.jobs.job import Job
from trainshed.model.jobs.spec import JobSpec
from trainshed.protocol.sagemaker.common.job_details import phase_word
from trainshed.service.jobs.actions import Jobs
from trainshed.service.jobs.attempts.folders import attempt_folder
from trainshed.service.operations.table import OperationTable
from trainshed.service.process.live_config import LiveConfig
from trainshed.store.records.catalog import Creation
from trainshed.store.store import Store
from trainshed.system.home import Home
from trainshed.system.workspace import Workspace

_MAX_SHELL_S = 86400
# With "-shell-" and six hexadecimal digits, that makes the 63 characters that AWS allows.
_KEPT_NAME_LENGTH = 50


@dataclass
class Shells:
    """Finds the ways into jobs."""

    home: Home
    store: Store
    config: LiveConfig
    jobs: Jobs
    operations: OperationTable

    async def open(self, job: Job, host: str) -> dict[str, Any]:
        """Return the `socket` or the `container` through which a running job is entered.

        A finished job is set up again as a new job. The answer then has the new job's name as `made`, and its
        `address`, with which the client asks again.
        """
        if job.spec.server:
            raise WrongState(
                f"The job {job.name} runs a model's server, and cannot be entered.",
                f"`trainshed logs {job.name}` has its output,"
                f" and `trainshed stacks {job.name}` shows what it is doing.",
            )
        if job.status.is_final:
            made = await self._rebuild(job.spec)
            return {"made": made.name, "address": f"{made.spec.kind.value}/{made.id}"}
        attempt = job.running_attempt
        # The host can be entered only while its program runs.
        if attempt is None or attempt.hosts[host].phase is not Phase.RUNNING or attempt.hosts[host].ending:
            raise WrongState(
                f"The job {job.name} is {phase_word(job, job.phase)}, not {job.spec.kind.activity}.",
                "Try again in a moment.",
            )
        workspace = Workspace(attempt_folder(self.home, job.id, attempt.number) / host)
        # `workspace.ml` is the job's /opt/ml. It exists only on the machine that runs the host.
        if job.environment and job.environment.container and workspace.ml.exists():
            from trainshed.agent.isolation.engine import find_engine
            from trainshed.agent.prepare.containerised import container_name

            engine = await asyncio.to_thread(find_engine, self.config.current.container_engine)
            return {"engine": engine.program, "container": container_name(workspace.root)}
        # The sandbox's first process takes commands on this socket.
        socket = f"{workspace.sandbox_root}{SOCKET_PATH}"
        if not os.path.exists(socket):
            raise WrongState(
                f"The job {job.name} has no sandbox on this machine to enter.",
                f"A plain process has its files in {workspace.ml}. A job on a cluster cannot be entered.",
            )
        return {"socket": socket}

    def breakpoint_folders(self, job: Job, hosts: Sequence[str]) -> dict[str, str]:
        """Return, for each host, the folder in which a paused debugger has its socket."""
        if job.running_attempt is None:
            raise WrongState(
                f"The job {job.name} is not running.", "`trainshed shell` sets a finished job up again."
            )
        folder = attempt_folder(self.home, job.id, job.running_attempt.number)
        return {name: str(Workspace(folder / name).job_folder) for name in hosts}

    async def _rebuild(self, spec: JobSpec) -> Job:
        """Create an idle copy of a job. It is an ordinary job, so it waits for its GPUs like any other."""
        name = f"{spec.name[:_KEPT_NAME_LENGTH].rstrip('-')}-shell-{os.urandom(3).hex()}"
        options = replace(spec.options, check=False, strict=False, faults=())
        idle = replace(
            spec,
            name=name,
            shell=True,
            options=options,
            spot=False,
            keep_alive_s=0,
            pool_match="",
            max_runtime_s=_MAX_SHELL_S,
            max_wait_s=None,
            max_retries=0,
        )
        name_field = self.operations.job_apis[spec.kind].name_field
        request = self.store.catalog.request(spec.ref) | {name_field: name}
        return await self.jobs.create(idle, Creation(request, tags={}))
