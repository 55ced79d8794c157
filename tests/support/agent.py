"""A real agent that carries out a hand-made plan. Only the store is a service's."""

import os
import subprocess
import sys

import msgspec
from msgspec.structs import replace

from support.shed import BUCKET, unique
from support.waiting import wait_until
from trainshed.agent.control.connection import make_workspace
from trainshed.model.data.locations import S3Location
from trainshed.model.jobs.events import HostEnded, PhaseEntered, Printed, Published
from trainshed.model.jobs.spool import decode_entries
from trainshed.model.plans.plan import (
    PLAN_VERSION,
    Entrypoint,
    EnvironmentRequest,
    HostPlan,
    Network,
    ServiceAccess,
)
from trainshed.model.settings.config import Config


def s3(key):
    return S3Location(BUCKET, key)


def bash(script, **fields):
    return Entrypoint(("/bin/bash", "-ec", script), replaces_images=True, **fields)


def bare_plan(shed, program, *, image="trainshed", python=sys.executable, remote=False, **fields):
    """A plan of no kind. `fields` replace its own."""
    connection = shed.connection
    name = unique()
    plan = HostPlan(
        version=PLAN_VERSION,
        job_id=name,
        job_name=name,
        key_id="owner",
        region="us-east-1",
        attempt=1,
        host="algo-1",
        hosts=("algo-1",),
        instance_type="local",
        variables={},
        passed_variables={},
        program=program,
        environment=EnvironmentRequest(image=image, caller_interpreter=str(python), brings_code=True),
        checkpoints=None,
        gpus=(),
        network=Network(),
        network_isolation=False,
        time_limit=None,
        spot=False,
        check=False,
        shell=False,
        strict=False,
        warm=False,
        pool=None,
        notices=(),
        service=ServiceAccess(shed.endpoint, connection.access_key_id, connection.secret, is_remote=remote),
        config=Config(checkpoint_interval_s=0.05, container_engine="no-engine"),
    )
    return replace(plan, **fields)


class Agent:
    """Started as on a Ray node. What it publishes through the spool, `wait` puts in the store."""

    def __init__(self, shed, plan, *, python=sys.executable, user=None, **options):
        self._shed = shed
        self.workspace = make_workspace(shed.home / "hand-made" / plan.job_id / plan.host)
        self.workspace.plan.write_bytes(msgspec.json.encode(plan))
        if user:
            subprocess.run(["chown", "-R", str(user), shed.home / "hand-made"], check=True)
        self._orders = os.open(self.workspace.orders, os.O_RDWR)
        doorbell = os.open(self.workspace.doorbell, os.O_RDWR | os.O_NONBLOCK)
        lifeline, self._held = os.pipe()
        argv = [python, "-m", "trainshed.agent.tethered", self.workspace.root, str(doorbell), str(lifeline)]
        self._process = subprocess.Popen(argv, pass_fds=[doorbell, lifeline], user=user, cwd="/", **options)
        os.close(doorbell)
        os.close(lifeline)

    def events(self, kind):
        return [entry.event for entry, _, _ in self._entries() if isinstance(entry.event, kind)]

    @property
    def log(self):
        return b"".join(
            text for entry, text, _ in self._entries() if isinstance(entry.event, Printed)
        ).decode()

    @property
    def phase_messages(self):
        return [event.message for event in self.events(PhaseEntered)]

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log or self._process.poll() is not None)
        assert text in self.log, self.events(HostEnded)

    def order(self, order):
        os.write(self._orders, order.value)

    def wait(self):
        """Return the host's ending."""
        try:
            self._process.wait(120)
        finally:
            os.close(self._held)
            os.close(self._orders)
        for event in self.events(Published):
            self._shed.put(event.location.key, (self.workspace.outbox / event.file).read_bytes())
        return self.events(HostEnded)[0].ending

    def _entries(self):
        spool = self.workspace.spool
        return decode_entries(spool.read_bytes() if spool.exists() else b"")
