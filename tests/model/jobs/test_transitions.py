"""The job's state machine, driven by random events in any order."""

import msgspec
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from trainshed.model.data.locations import S3Location
from trainshed.model.errors import WrongState
from trainshed.model.jobs import events
from trainshed.model.jobs.ending import STOPS, Ending, EndingKind
from trainshed.model.jobs.events import Phase
from trainshed.model.jobs.job import Job, Status
from trainshed.model.jobs.policies import retry_policy
from trainshed.model.jobs.policies.attempt_ending import attempt_ending
from trainshed.model.jobs.spec import InstanceGroup, JobSpec
from trainshed.model.jobs.transitions import apply, new_job

HALTS = [*sorted(STOPS, key=str), EndingKind.INTERRUPTED, EndingKind.HOST_LOST]
OWN_ENDINGS = [
    EndingKind.SUCCEEDED,
    EndingKind.SCRIPT_FAILED,
    EndingKind.SETUP_FAILED,
    EndingKind.UPLOAD_FAILED,
]
FAULTS = [EndingKind.HOST_LOST, EndingKind.STORE_OUTAGE, EndingKind.AGENT_ERROR]
HOST_PHASES = [Phase.DOWNLOADING, Phase.RUNNING, Phase.UPLOADING]


class JobLife(RuleBasedStateMachine):
    @initialize(retries=st.integers(0, 3), hosts=st.integers(1, 2))
    def create(self, retries, hosts):
        groups = (InstanceGroup(instance_type="ml.m5.large", count=hosts),)
        spec = JobSpec(
            name="j",
            region="r",
            role_arn="a",
            image="i",
            instance_groups=groups,
            output_path=S3Location("b"),
            max_retries=retries,
        )
        self.job, self.now, self.was_told_to_stop = new_job(spec, 100), 100, False

    def offer(self, event):
        before, self.now = self.job, self.now + 1
        try:
            self.job = apply(before, event, self.now)
        except WrongState:
            return False
        assert not before.status.is_final
        assert self.job is before or self.job.revision == before.revision + 1
        ended = [attempt for attempt in before.attempts if attempt.ending]
        assert list(self.job.attempts[: len(ended)]) == ended
        return True

    @rule(step=st.integers(-5, 0))
    def clock_steps_back(self, step):
        self.now += step

    @rule()
    def wait(self):
        was_queued = self.job.is_queued
        assert self.offer(events.Waiting("for a slot")) == was_queued

    @rule()
    def start(self):
        was_queued = self.job.is_queued
        started = self.offer(events.AttemptStarted())
        assert started == was_queued
        assert not (started and self.was_told_to_stop)

    @rule(phase=st.sampled_from(HOST_PHASES), host=st.integers(0, 1))
    def report(self, phase, host):
        name = self.job.spec.hosts[host % len(self.job.spec.hosts)]
        self.offer(events.HostReported(len(self.job.attempts), name, events.PhaseEntered(phase, "")))

    @rule()
    def a_replaced_attempt_reports(self):
        report = events.HostEnded(Ending(kind=EndingKind.SUCCEEDED))
        assert not self.offer(events.HostReported(len(self.job.attempts) - 1, "algo-1", report))

    @rule(kind=st.sampled_from(HALTS))
    def halt(self, kind):
        self.was_told_to_stop |= self.offer(events.HaltRequested(kind, "halt")) and kind in STOPS

    @rule(kinds=st.lists(st.sampled_from([*OWN_ENDINGS, *FAULTS * 2, None, None]), min_size=2, max_size=2))
    def end_attempt(self, kinds):
        """None stands for a host that does as it was told."""
        if attempt := self.job.running_attempt:
            for host, kind in zip(self.job.spec.hosts, kinds, strict=False):
                ending = Ending(kind=kind or (attempt.halt.kind if attempt.halt else EndingKind.SUCCEEDED))
                assert self.offer(events.HostReported(attempt.number, host, events.HostEnded(ending)))
            assert self.offer(events.AttemptEnded(attempt.number, attempt_ending(self.job.attempts[-1])))

    @invariant()
    def only_platform_faults_are_retried_and_only_so_often(self):
        job = self.job
        followed = job.attempts if job.is_queued else job.attempts[:-1]
        kinds = [attempt.ending.kind for attempt in followed]
        assert set(kinds) <= {*FAULTS, EndingKind.INTERRUPTED}
        assert sum(kind in FAULTS for kind in kinds) <= job.spec.max_retries
        if job.ending and job.ending.kind in FAULTS:
            assert sum(a.ending.kind in FAULTS for a in job.attempts) == job.spec.max_retries + 1

    @invariant()
    def the_record_is_consistent(self):
        job = self.job
        assert job.status.is_final == (job.ending is not None) == (job.ended_at is not None)
        assert not (job.status.is_final and job.running_attempt)
        assert (job.status is Status.FAILED) == bool(job.failure_reason)
        assert not (self.was_told_to_stop and job.status in (Status.IN_PROGRESS, Status.COMPLETED))
        if job.status is Status.COMPLETED:
            assert {host.ending.kind for host in job.attempts[-1].hosts.values()} == {EndingKind.SUCCEEDED}
        times = [transition.started_at for transition in job.transitions]
        assert times == sorted(times)
        assert msgspec.json.decode(msgspec.json.encode(job), type=Job) == job


TestJobLife = JobLife.TestCase
TestJobLife.settings = settings(max_examples=200, stateful_step_count=30)


@pytest.mark.parametrize(("failures", "wait_s"), [(1, 1), (2, 2), (5, 16), (30, 300)])
def test_backoff_doubles_up_to_a_cap(failures, wait_s):
    assert retry_policy.backoff_s(EndingKind.HOST_LOST, failures=failures, first_s=1) == wait_s
