"""The job's state machine: a job and an event give the next job, or the event is refused.

A job is queued, then runs an attempt, and then either finishes or is queued again for another attempt. Its
`transitions` list the phases that it has been through, and the last is the phase that it shows now.

A halt is the service's request to end early, such as a stop, a time limit or a spot interruption. It is only noted in
`attempt.halt`. The attempt runs on until its hosts have ended and AttemptEnded arrives.

Records never change, so each function returns a changed copy. `service/jobs/ledger.py` stores what `apply` returns.
"""

from msgspec.structs import replace

from trainshed.model.errors import WrongState
from trainshed.model.jobs import events
from trainshed.model.jobs.ending import STOPS, Ending, EndingKind
from trainshed.model.jobs.events import Phase
from trainshed.model.jobs.failure_reason import failure_reason
from trainshed.model.jobs.job import Attempt, Host, Job, Status, Transition, new_job_id
from trainshed.model.jobs.policies import retry_policy
from trainshed.model.jobs.policies.attempt_ending import final_phase, final_status
from trainshed.model.jobs.results import results_location
from trainshed.model.jobs.spec import JobSpec

MAX_NOTICES = 50
# The phases of a host, in the order in which it goes through them.
_HOST_PHASES = (Phase.STARTING, Phase.DOWNLOADING, Phase.RUNNING, Phase.UPLOADING)
# A halt of one of these kinds ends only the running attempt. Any other halt ends the job.
_ATTEMPT_HALTS = (EndingKind.INTERRUPTED, EndingKind.HOST_LOST)


def new_job(spec: JobSpec, at: float, job_id: str | None = None) -> Job:
    """Return the first record of a job, which is queued."""
    job_id = job_id or new_job_id(spec.name)
    return Job(
        id=job_id,
        spec=spec,
        results=results_location(spec, job_id),
        created_at=at,
        modified_at=at,
        transitions=(Transition(Phase.STARTING, f"Starting the {spec.kind.noun}", at),),
        notices=tuple(dict.fromkeys((*spec.notices, *spec.options.notices))),
    )


def apply(job: Job, event: events.JobEvent, at: float) -> Job:
    """Return the job after an event. Raises WrongState for one that the job's state does not allow.

    `at` is the event's time. If the event changes nothing, the same object is returned.
    """
    if job.status.is_final:
        raise WrongState(f"The job {job.name} has already ended: it is {job.status.value}.")
    at = max(at, job.modified_at)  # Agents' clocks and ours must not make time run backwards.
    match event:
        case events.Waiting(reason):
            changed = _enter(_require_queued(job), Phase.PENDING, reason, at)
        case events.AttemptStarted():
            changed = _start_attempt(_require_queued(job), event, at)
        case events.HostReported():
            changed = _take_report(job, event, at)
        case events.HaltRequested():
            changed = _halt(job, event, at)
        case events.AttemptEnded():
            changed = _end_attempt(job, event, at)
        case events.Rejected(message):
            changed = _finish(_require_queued(job), Ending(kind=EndingKind.SETUP_FAILED, message=message), at)
        case events.Noticed(text):
            changed = _notice(job, text)
    return job if changed is job else replace(changed, modified_at=at, revision=job.revision + 1)


def _start_attempt(job: Job, event: events.AttemptStarted, at: float) -> Job:
    number = len(job.attempts) + 1
    attempt = Attempt(
        number=number, started_at=at, hosts=dict.fromkeys(job.spec.hosts, Host()), gpus=event.gpus
    )
    message = f"Starting the {job.spec.kind.noun}" if number == 1 else f"Starting attempt {number}"
    return _enter(replace(job, attempts=(*job.attempts, attempt)), Phase.STARTING, message, at)


def _take_report(job: Job, report: events.HostReported, at: float) -> Job:
    """Return the job with one host's event applied."""
    attempt = _require_running(job, report.attempt)
    host = attempt.hosts[report.host]
    if host.ending:
        raise WrongState(f"Host {report.host} of attempt {attempt.number} has already ended.")

    match report.event:
        case events.Noticed(text):
            return _notice(job, text)
        case events.EnvironmentChosen() as chosen:
            return _take_environment(job, chosen)
        case events.Staged() as staged:
            # The host has put its inputs and code in place. The job records only those of its first host.
            return _take_staged(job, staged, attempt.number) if report.host == job.spec.hosts[0] else job
        case events.AgentStarted(pid):
            return _with_host(job, report.host, replace(host, agent_pid=pid))
        case events.Usage() as usage:
            return _with_host(job, report.host, replace(host, usage=usage))
        case events.PublishFailed(message):
            return _with_host(job, report.host, replace(host, upload_problem=message))
        case events.CommandFailed():
            return _with_host(job, report.host, replace(host, failed_at=at))
        case events.ServerReady() as ready:  # `job.servers` is set only while a model's servers are up.
            return replace(job, servers=ready, ready_at=job.ready_at or at)
        case events.ServerUnhealthy():
            return replace(job, servers=None)
        case events.HostEnded(ending):
            ended = replace(host, ending=replace(ending, host=report.host), ended_at=at)
            return _with_host(job, report.host, ended)
        case events.PhaseEntered(phase, message):
            job = _with_host(job, report.host, replace(host, phase=phase))
            return _follow_slowest_host(job, phase, message, at)


def _take_environment(job: Job, chosen: events.EnvironmentChosen) -> Job:
    """Record the first environment that a host reports, and ignore any other.

    The same one, known by its description, is reported again once the requirements are installed. That report brings
    the packages' versions.
    """
    if job.environment and job.environment.description != chosen.environment.description:
        return job
    return replace(job, environment=chosen.environment, packages=chosen.packages or job.packages)


def _take_staged(job: Job, staged: events.Staged, attempt: int) -> Job:
    """Record what an attempt was given. As on AWS a retry fetches its inputs afresh, so say if they differ."""
    if earlier := job.staged:
        versions = earlier.channel_versions
        changed = [
            f"channel {name}" for name in versions if staged.channel_versions.get(name) != versions[name]
        ]
        if earlier.code_version and earlier.code_version != staged.code_version:
            changed.append("the source archive")
        for what in changed:
            job = _notice(
                job,
                f"Attempt {attempt} read {what} as it is now, and it has changed since the attempt before.",
            )
    return replace(job, staged=staged)


def _follow_slowest_host(job: Job, phase: Phase, message: str, at: float) -> Job:
    """Move the job to the phase that one host has just entered, unless another host is still in an earlier one."""
    attempt = job.attempts[-1]
    slowest = min((each.phase for each in attempt.hosts.values()), key=_HOST_PHASES.index)
    if slowest is Phase.RUNNING and attempt.running_at is None:
        job = _with_attempt(job, replace(attempt, running_at=at))
    if phase is not slowest:
        return job
    # A halted attempt shows Stopping or Interrupted until it has something to upload.
    if attempt.halt is not None and phase is not Phase.UPLOADING:
        return job
    return _enter(job, phase, message, at)


def _halt(job: Job, request: events.HaltRequested, at: float) -> Job:
    """Begin to end the whole job, or only its running attempt."""
    if request.kind in _ATTEMPT_HALTS:
        return _halt_attempt(job, request, at)
    return _halt_job(job, request, at)


def _halt_attempt(job: Job, request: events.HaltRequested, at: float) -> Job:
    """Begin to end the running attempt, after which the job may have another."""
    halt = Ending(kind=request.kind, message=request.message)
    attempt = job.running_attempt
    if attempt is None:
        raise WrongState(f"The job {job.name} is queued.", hint="Try again when it is running.")
    if attempt.halt:
        raise WrongState(f"The current attempt of {job.name} is already ending. {attempt.halt.message}")
    job = _with_attempt(job, replace(attempt, halt=halt))
    if request.scheduled:  # It is one of the faults that the user scheduled.
        job = replace(job, faults_fired=job.faults_fired + 1)
    if request.kind is EndingKind.INTERRUPTED:
        return _enter(job, Phase.INTERRUPTED, request.message, at)
    return job


def _halt_job(job: Job, request: events.HaltRequested, at: float) -> Job:
    """Begin to end the whole job. A queued job ends at once."""
    if job.status is Status.STOPPING:
        return job
    halt = Ending(kind=request.kind, message=request.message)
    attempt = job.running_attempt
    if attempt is None:
        return _finish(job, halt, at)
    job = replace(_with_attempt(job, replace(attempt, halt=halt)), status=Status.STOPPING)
    return _enter(job, Phase.STOPPING, f"Stopping the {job.spec.kind.noun}", at)


def _end_attempt(job: Job, event: events.AttemptEnded, at: float) -> Job:
    """Close the running attempt, and then either finish the job or queue it again."""
    attempt = _require_running(job, event.attempt)
    ending = event.ending
    job = _with_attempt(replace(job, servers=None), replace(attempt, ending=ending, ended_at=at))
    failures = retry_policy.count_failures(job)
    if not retry_policy.should_retry(ending.kind, failures=failures, max_retries=job.spec.max_retries):
        return _finish(replace(job, diagnosis=event.diagnosis), ending, at, event.headline)
    # The policy allows another attempt, but a job that was stopped or has run out of time gets none.
    # The attempt's `ending` may not show that, so this looks at the halt that was requested.
    if attempt.halt and attempt.halt.kind in STOPS:
        return _finish(job, attempt.halt, at)
    wait_s = retry_policy.backoff_s(ending.kind, failures=failures, first_s=event.backoff_s)
    job = replace(job, not_before=at + wait_s)  # It stays in the queue until then.
    if ending.kind is EndingKind.INTERRUPTED:
        return job  # An interruption uses up no retry, so there is none to announce.
    message = f"Retry {failures} of {job.spec.max_retries} starts in {wait_s:g} s. {ending.message}"
    return _enter(job, Phase.STARTING, message.strip(), at)


def _finish(job: Job, ending: Ending, at: float, headline: str = "") -> Job:
    """Return the job in its final status. `headline` is the diagnosis in short, for the failure reason."""
    status = final_status(ending.kind)
    reason = failure_reason(job, ending, headline) if status is Status.FAILED else None
    usual_message = f"{job.spec.kind.noun.capitalize()} {status.value}"
    message = ending.message if status is Status.STOPPED else usual_message
    job = _enter(job, final_phase(ending.kind), message, at)
    return replace(job, status=status, ending=ending, ended_at=at, failure_reason=reason)


def _enter(job: Job, phase: Phase, message: str, at: float) -> Job:
    """Start a phase, or change the message of the present one."""
    attempt = job.running_attempt
    last = job.transitions[-1]
    entered = Transition(phase, message, at, attempt.number if attempt else None)
    if last.phase is not phase:
        return replace(job, transitions=(*job.transitions, entered))
    # The job is in this phase already, so the last transition is replaced, and keeps its start time.
    updated = replace(entered, started_at=last.started_at)
    return job if updated == last else replace(job, transitions=(*job.transitions[:-1], updated))


def _notice(job: Job, text: str) -> Job:
    """Add a notice, unless the job has it already or has too many."""
    if text in job.notices or len(job.notices) >= MAX_NOTICES:
        return job
    return replace(job, notices=(*job.notices, text))


def _with_host(job: Job, name: str, host: Host) -> Job:
    """Return the job with `host` as the record of that name in its latest attempt."""
    attempt = job.attempts[-1]
    return _with_attempt(job, replace(attempt, hosts={**attempt.hosts, name: host}))


def _with_attempt(job: Job, attempt: Attempt) -> Job:
    """Return the job with `attempt` in place of its latest attempt."""
    return replace(job, attempts=(*job.attempts[:-1], attempt))


def _require_queued(job: Job) -> Job:
    if not job.is_queued:
        raise WrongState(f"The job {job.name} is already running.")
    return job


def _require_running(job: Job, number: int) -> Attempt:
    attempt = job.running_attempt
    if attempt is None or attempt.number != number:
        raise WrongState(f"Attempt {number} of {job.name} is not the running one.")
    return attempt
