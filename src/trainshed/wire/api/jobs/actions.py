"""The routes that act on a job: a dry run, a rerun, a stop, a deletion, a fault, or a look inside."""

from msgspec import Struct

from trainshed.model.errors import WrongState
from trainshed.model.jobs.events import AgentOrder, Phase
from trainshed.model.jobs.job import PoolStatus
from trainshed.model.resources import Kind
from trainshed.protocol.sagemaker.common.job_details import phase_word
from trainshed.protocol.sagemaker.common.rerun import Changes
from trainshed.service.commands.dry_run import dry_run
from trainshed.service.commands.rerun import rerun
from trainshed.service.commands.shell import breakpoint_folders, open_for_shell
from trainshed.service.commands.summaries import summarize
from trainshed.service.operations.table import JOB_APIS
from trainshed.service.results.ownership import require_control
from trainshed.wire.api.jobs.reading import job_kind
from trainshed.wire.api.parameters import Answer, named_host, named_job, read_body, read_query
from trainshed.wire.http.call import Call


class _Injection(Struct):
    kind: str


class _DeleteQuery(Struct):
    end_pool: bool = False


async def plan(call: Call) -> Answer:
    """Return what would run for the Create request in the body. The query's `kind` is the kind of job."""
    kind = job_kind(call.request.query.get("kind", Kind.TRAINING.value))
    request = JOB_APIS[kind].parse(
        call.body,
        options_header=call.request.headers.get("X-Trainshed-Options"),
        region=call.region,
        submitter=call.key.submitter,
    )
    return dry_run(call.service, JOB_APIS[kind].resolve(call.service, request.spec))


async def rerun_with_changes(call: Call) -> Answer:
    return await _rerun(call, read_body(call, Changes))


async def rerun_unchanged(call: Call) -> Answer:
    """Repeat a job as it was.

    This is the only rerun that a browser may ask for, since a change could run other code with the job's
    secrets.
    """
    return await _rerun(call, Changes())


async def stop(call: Call) -> Answer:
    await call.service.jobs.stop(named_job(call), call.key)
    return {}


async def delete(call: Call) -> Answer:
    """Delete a job that has ended. With `end_pool`, first end the warm pool that it has left."""
    service, job = call.service, named_job(call)
    require_control(call.key, job.name, job.spec.submitter, "delete")
    pool = service.pools.use_of(job.id)
    if read_query(call, _DeleteQuery).end_pool and pool and pool.status is PoolStatus.AVAILABLE:
        await service.pools.set_keep_alive(job, 0)
    await service.jobs.delete(job)
    return {}


async def inject(call: Call) -> Answer:
    """Cause the fault that the body names, such as a spot interruption, in a running job."""
    job = named_job(call)
    await call.service.jobs.inject(job, read_body(call, _Injection).kind, call.key)
    return {"name": job.name}


async def dump_stacks(call: Call) -> Answer:
    """Have the job print its stacks. Return, for each running host, the line of its log where they will be."""
    service, job = call.service, named_job(call)
    if job.phase is not Phase.RUNNING:
        raise WrongState(
            f"The job {job.name} is not {job.spec.kind.activity}: it is {phase_word(job, job.phase)}.",
            "It has no stacks to show.",
        )
    lines = {
        host: service.store.logs.line_count(job.id, host)
        for host, state in job.attempts[-1].hosts.items()
        if state.phase is Phase.RUNNING and not state.ending
    }
    service.scheduler.send_order(job.id, AgentOrder.DUMP_STACKS)
    return {"name": job.name, "lines": lines}


async def shell(call: Call) -> Answer:
    """Return what `trainshed shell` needs to enter one of the job's hosts."""
    job = named_job(call)
    return await open_for_shell(call.service, job, named_host(call, job))


async def breakpoints(call: Call) -> Answer:
    """Return the folders in which `trainshed debug` finds the job's paused processes."""
    job = named_job(call)
    hosts = [named_host(call, job)] if call.request.query.get("host") else job.spec.hosts
    return {"folders": breakpoint_folders(call.service.home, job, hosts)}


async def _rerun(call: Call, changes: Changes) -> Answer:
    job = await rerun(call.service, named_job(call), changes, by=call.key, token=call.retry_token)
    return {**summarize(call.service, job), "notices": job.spec.options.notices}
