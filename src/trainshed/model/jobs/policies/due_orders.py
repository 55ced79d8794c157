"""Decides which orders the hosts of a running attempt must be sent, such as to start or to stop.

`service/jobs/attempts/supervisor.py` asks after each change to the job's record, and sends each order once. A
job's only host starts by itself. Several hosts wait for START, which is due once all are ready. MERGE tells the
first host that the others have ended and stored their outputs. STOP ends a host and uploads its outputs,
INTERRUPT keeps only its checkpoints, and VANISH makes it die at once.
"""

from typing import NamedTuple

from trainshed.model.jobs.ending import PLATFORM_FAULTS, EndingKind
from trainshed.model.jobs.events import AgentOrder
from trainshed.model.jobs.job import Attempt

# An attempt's `halt` says why we asked it to end early. A reason that is not listed here gives STOP.
_HALT_ORDERS = {EndingKind.INTERRUPTED: AgentOrder.INTERRUPT, EndingKind.HOST_LOST: AgentOrder.VANISH}


class DueOrders(NamedTuple):
    """The orders that an attempt's hosts should have been sent."""

    now: list[AgentOrder]  # For all hosts.
    after_failure: AgentOrder | None  # Ends the hosts that outlive a failed one, after a grace period.


def due_orders(attempt: Attempt, *, strict: bool, independent: bool = False) -> DueOrders:
    """Return the orders that follow from the attempt's record.

    With `strict`, the hosts that outlive a failed one keep only their checkpoints.
    Hosts that are `independent` finish their work although another has failed, once all have started.
    """
    hosts = list(attempt.hosts.values())
    orders = []
    if attempt.halt:
        orders.append(_HALT_ORDERS.get(attempt.halt.kind, AgentOrder.STOP))
    if len(hosts) == 1:
        return DueOrders(orders, None)
    if attempt.running_at is not None:
        orders.append(AgentOrder.START)
        if independent:
            return DueOrders(orders, None)
    if hosts[0].ending is None and all(host.ending for host in hosts[1:]):
        orders.append(AgentOrder.MERGE)
    failures = {host.ending.kind for host in hosts if host.ending} - {EndingKind.SUCCEEDED}
    # `failed_at` is when a host's command failed, which may be long before the host ends.
    has_failed = bool(failures) or any(host.failed_at for host in hosts)
    if attempt.halt or not has_failed:
        return DueOrders(orders, None)
    if strict or failures & PLATFORM_FAULTS:  # Faults of the machine or of trainshed, and not of the job.
        return DueOrders(orders, AgentOrder.INTERRUPT)
    return DueOrders(orders, AgentOrder.STOP)
