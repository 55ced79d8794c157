"""The routes of trainshed's own API that plan, repeat, stop, delete or debug a job, or simulate a fault in it."""

from dataclasses import dataclass

from msgspec import Struct

from trainshed.model.errors import WrongState
from trainshed.model.jobs.events import AgentOrder, Phase
from trainshed.model.jobs.job import PoolStatus
from trainshed.model.resources import Kind
from trainshed.protocol.sagemaker.common.job_details import phase_word
from trainshed.protocol.sagemaker.common.rerun import Changes
from trainshed.service.commands.dry_run import DryRun
from trainshed.service.commands.rerun import rerun
from trainshed.service.commands.shell import Shells
from trainshed.service.commands.summaries import JobSummaries
from trainshed.service.jobs.actions import Jobs
from trainshed.service.jobs.scheduler import Scheduler
from trainshed.service.jobs.warm_pools import WarmPools
from trainshed.service.operations.table import OperationTable
from trainshed.service.results.ownership import require_control
from trainshed.store.store import Store
from trainshed.wire.api.parameters import Answer, job_kind, named_host, named_job, read_body, read_query
from trainshed.wire.http.call import Call


class _InjectBody(Struct):
    kind: str  # The fault, such as "interrupt" or "lose-host".


class _DeleteQuery(Struct):
    end_pool: bool = False


@dataclass
class JobActionRoutes:
    """The handlers of the routes that act on a job."""

    store: Store
    jobs: Jobs
    pools: WarmPools
    scheduler: Scheduler
    operations: OperationTable
    job_summaries: JobSummaries
    dry_run: DryRun
    shells: Shells

    async def plan(self, call: Call) -> Answer:
        """Return what would run for the Create request in the body. The query's `kind` is the kind of job."""
        api = self.operations.job_apis[job_kind(call.request.query.get("kind", Kind.TRAINING.value))]
        request = api.parse(
            call.body,
            options_header=call.request.headers.get("X-Trainshed-Options"),
            region=call.region,
            submitter=call.key.submitter,
        )
        return self.dry_run.plan(api.resolve(request.spec))

    async def rerun_with_changes(self, call: Call) -> Answer:
        return await self._rerun(call, read_body(call, Changes))

    async def rerun_unchanged(self, call: Call) -> Answer:
        """Repeat a job as it was.

        This is the only rerun that a browser may ask for, since a change could run other code with the job's
        secrets.
        """
        return await self._rerun(call, Changes())

    async def stop(self, call: Call) -> Answer:
        await self.jobs.stop(named_job(self.jobs, call), call.key)
        return {}

    async def delete(self, call: Call) -> Answer:
        """Delete a job that has ended. With `end_pool`, first end the warm pool that it has left."""
        job = named_job(self.jobs, call)
        require_control(call.key, job.name, job.spec.submitter, action="delete")
        pool = self.pools.use_of(job.id)
        has_idle_pool = pool is not None and pool.status is PoolStatus.AVAILABLE
        if read_query(call, _DeleteQuery).end_pool and has_idle_pool:
            await self.pools.set_keep_alive(job, seconds=0)
        await self.jobs.delete(job)
        return {}

    async def inject(self, call: Call) -> Answer:
        """Cause the fault that the body names, such as a spot interruption, in a running job."""
        job = named_job(self.jobs, call)
        await self.jobs.inject(job, read_body(call, _InjectBody).kind, call.key)
        return {"name": job.name}

    async def dump_stacks(self, call: Call) -> Answer:
        """Have the job print its stacks. Return, for each running host, the line of its log where they will be."""
        job = named_job(self.jobs, call)
        if job.phase is not Phase.RUNNING:
            raise WrongState(
                f"The job {job.name} is not {job.spec.kind.activity}: it is {phase_word(job, job.phase)}.",
                "It has no stacks to show.",
            )
        lines = {
            host: self.store.logs.line_count(job.id, host)
            for host, state in job.attempts[-1].hosts.items()
            if state.phase is Phase.RUNNING and not state.ending  # A host has an `ending` once it is over.
        }
        self.scheduler.send_order(job.id, AgentOrder.DUMP_STACKS)
        return {"name": job.name, "lines": lines}

    async def shell(self, call: Call) -> Answer:
        """Return what `trainshed shell` needs to enter one of the job's hosts."""
        job = named_job(self.jobs, call)
        return await self.shells.open(job, named_host(call, job))

    async def breakpoints(self, call: Call) -> Answer:
        """Return the folders in which `trainshed debug` finds the job's paused processes."""
        job = named_job(self.jobs, call)
        hosts = [named_host(call, job)] if call.request.query.get("host") else job.spec.hosts
        return {"folders": self.shells.breakpoint_folders(job, hosts)}

    async def _rerun(self, call: Call, changes: Changes) -> Answer:
        original = named_job(self.jobs, call)
        api = self.operations.job_apis[original.spec.kind]
        job = await rerun(api, self.store, self.jobs, original, changes, by=call.key, token=call.retry_token)
        return {**self.job_summaries.summarize(job), "notices": job.spec.options.notices}
