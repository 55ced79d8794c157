"""Decides which orders the hosts of a running attempt must be sent, such as to start or to stop.

`service/jobs/attempts/supervisor.py` asks after each change to the job's record, and sends each order once.

Three orders end a host early. After STOP it uploads its outputs, after INTERRUPT it keeps only its checkpoints, and
VANISH makes it die at once. Two more orders keep the hosts in step, if a job has several:

- START: all hosts are ready, so each may start the job's command.
- MERGE: the other hosts have ended, so the first may join their outputs with its own, as in one model.tar.gz.
"""

from typing import NamedTuple

from trainshed.model.jobs.ending import PLATFORM_FAULTS, EndingKind
from trainshed.model.jobs.events import AgentOrder
from trainshed.model.jobs.job import Attempt

# An attempt's `halt` is set once the service wants it to end early, and says why. Any reason but these gives STOP.
_HALT_ORDERS = {EndingKind.INTERRUPTED: AgentOrder.INTERRUPT, EndingKind.HOST_LOST: AgentOrder.VANISH}


class DueOrders(NamedTuple):
    """The orders that an attempt's hosts should have been sent."""

    now: list[AgentOrder]  # For all hosts.
    # Once a host has failed, the order that ends the others. The supervisor sends it after a short wait, in which they
    # can end with errors of their own. None if they are to be left alone.
    after_failure: AgentOrder | None


def due_orders(attempt: Attempt, *, strict: bool, independent: bool = False) -> DueOrders:
    """Return the orders that follow from the attempt's record.

    `strict` is the job's option to behave as AWS does: the hosts that outlive a failed one keep only their checkpoints.
    The hosts of a transform job are `independent`. Once all have started, none waits for another or ends with it.
    """
    hosts = list(attempt.hosts.values())
    orders = []
    if attempt.halt:
        orders.append(_HALT_ORDERS.get(attempt.halt.kind, AgentOrder.STOP))
    if len(hosts) == 1:
        return DueOrders(now=orders, after_failure=None)
    # `running_at` is set when the last host reports that it is prepared.
    all_are_ready = attempt.running_at is not None
    if all_are_ready:
        orders.append(AgentOrder.START)
        if independent:
            return DueOrders(now=orders, after_failure=None)
    first_is_running = hosts[0].ending is None
    others_have_ended = all(host.ending for host in hosts[1:])
    if first_is_running and others_have_ended:
        orders.append(AgentOrder.MERGE)
    return DueOrders(now=orders, after_failure=_order_after_failure(attempt, strict=strict))


def _order_after_failure(attempt: Attempt, *, strict: bool) -> AgentOrder | None:
    """Return the order that ends the other hosts if one has failed, or None if no such order is needed."""
    if attempt.halt:
        return None  # All hosts are being told to end already.
    hosts = attempt.hosts.values()
    endings = {host.ending.kind for host in hosts if host.ending}
    failures = endings - {EndingKind.SUCCEEDED}
    # `failed_at` is when a host's command failed, which may be long before the host ends.
    has_failed = bool(failures) or any(host.failed_at for host in hosts)
    if not has_failed:
        return None
    if strict or failures & PLATFORM_FAULTS:  # Faults of the machine or of trainshed, and not of the job.
        return AgentOrder.INTERRUPT
    return AgentOrder.STOP
