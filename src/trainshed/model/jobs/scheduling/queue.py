"""Who starts, who gives way and who waits: in the queue's order, with backfill.

The first job that must wait for GPUs gets a reservation. A later job may start before it
(backfill) only if it will end in time, or uses GPUs that the first can spare. Spot jobs are
interrupted for on-demand ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trainshed.model.jobs.job import name_of


class Demand(NamedTuple):
    """A queued job. Each takes one slot, of the jobs' or of the replicas'."""

    job_id: str
    gpus: int
    spot: bool
    max_runtime_s: float  # What is left of its limit. A replica's is infinite.
    is_replica: bool = False


class Holding(NamedTuple):
    """A running job."""

    job_id: str
    gpus: tuple[int, ...]
    spot: bool
    ends_by: float  # When it meets its time limit.
    leaving: bool = False  # Already told to end.
    is_replica: bool = False


@dataclass
class Decisions:
    """What one round of scheduling decides, by job id. `start` gives each job's GPUs."""

    start: dict[str, tuple[int, ...]] = field(default_factory=dict)
    interrupt: dict[str, str] = field(default_factory=dict)  # The spot job, and whom it gives way to.
    wait: dict[str, str] = field(default_factory=dict)  # The job, and for what.


@dataclass
class _Reservation:
    """The first job that waits for GPUs has them by `at`, with `spare` left over."""

    job_id: str
    spot: bool
    at: float
    spare: int


def schedule(
    queue: Sequence[Demand],
    running: Sequence[Holding],
    *,
    slots: int,
    gpus: Sequence[int],
    now: float,
    replica_slots: int = 0,
) -> Decisions:
    """Decide on the queued jobs in their order, but on-demand ones first. `running` is oldest first.

    `slots` and `replica_slots` are how many jobs and replicas may run at once. `gpus` are the
    indexes of all of the machine's GPUs.
    """
    machine = _Machine(running, slots, replica_slots, gpus, now)
    for demand in sorted(queue, key=lambda demand: demand.spot):
        machine.consider(demand)
    return machine.decisions


class _Machine:
    """What is free on the machine, as the decisions of one round use it up."""

    def __init__(
        self, running: Sequence[Holding], slots: int, replica_slots: int, gpus: Sequence[int], now: float
    ) -> None:
        taken = {gpu for holding in running for gpu in holding.gpus}
        self.decisions = Decisions()
        self._running = list(running)
        self._slots = slots
        self._gpu_count = len(gpus)
        self._now = now
        replica_count = len([holding for holding in running if holding.is_replica])
        self._free_slots = slots - (len(running) - replica_count)
        self._replica_slots = replica_slots
        self._free_replica_slots = replica_slots - replica_count
        self._free_gpus = [gpu for gpu in gpus if gpu not in taken]
        # What is being vacated, beyond the needs of the jobs that it is vacated for.
        self._coming_slots = 0
        self._coming_gpus = 0
        self._reservation: _Reservation | None = None

    def consider(self, demand: Demand) -> None:
        """Decide whether one queued job starts, has spot jobs interrupted for it, or waits."""
        # A spot job cannot delay an on-demand one, since it gives way.
        ahead = self._reservation if self._reservation and self._reservation.spot == demand.spot else None
        # Whether this job might still run when the reservation of the job ahead is due.
        outlasts = ahead is not None and self._now + demand.max_runtime_s > ahead.at
        if demand.is_replica and self._free_replica_slots < 1:
            self.decisions.wait[demand.job_id] = (
                f"Waiting for a replica's slot: all {self._replica_slots} are in use"
            )
        elif ahead and outlasts and demand.gpus > ahead.spare:
            self.decisions.wait[demand.job_id] = (
                f"Waiting for {_gpus(demand.gpus)}, behind {name_of(ahead.job_id)}"
            )
        elif self._start(demand) or (not demand.spot and self._make_room(demand)):
            if ahead and outlasts:
                ahead.spare -= demand.gpus
        elif demand.gpus > len(self._free_gpus):
            self.decisions.wait[demand.job_id] = (
                f"Waiting for {_gpus(demand.gpus)} of this machine's {self._gpu_count}"
            )
            self._reservation = ahead or self._reserve(demand)
        else:
            self.decisions.wait[demand.job_id] = f"Waiting for a slot: all {self._slots} are in use"

    def _start(self, demand: Demand) -> bool:
        """Start the job if what it needs is free, and return whether it was."""
        has_slot = demand.is_replica or self._free_slots >= 1
        if not has_slot or demand.gpus > len(self._free_gpus):
            return False
        given = self._take_free_gpus(demand.gpus)
        if demand.is_replica:
            self._free_replica_slots -= 1
        else:
            self._free_slots -= 1
        ends_by = self._now + demand.max_runtime_s
        self._running.append(
            Holding(demand.job_id, given, demand.spot, ends_by, is_replica=demand.is_replica)
        )
        self.decisions.start[demand.job_id] = given
        return True

    def _make_room(self, demand: Demand) -> bool:
        """Interrupt the spot jobs that an on-demand job needs gone. Return False if that would not be enough."""
        needed_slots = 0 if demand.is_replica else 1
        slots = self._free_slots + self._coming_slots
        gpus = len(self._free_gpus) + self._coming_gpus
        # Those already leaving first, then the newest, which has the least to lose.
        spot_jobs = sorted(
            (each for each in self._running[::-1] if each.spot), key=lambda each: not each.leaving
        )
        victims = []
        for holding in spot_jobs:
            if holding.gpus and gpus < demand.gpus:
                victims.append(holding)
                slots += 1
                gpus += len(holding.gpus)
        if slots < needed_slots and spot_jobs and not victims:
            victims.append(spot_jobs[0])
            slots += 1
            gpus += len(spot_jobs[0].gpus)
        if slots < needed_slots or gpus < demand.gpus:
            return False
        for victim in victims:
            self._running.remove(victim)
            if not victim.leaving:
                self.decisions.interrupt[victim.job_id] = demand.job_id
        # Set aside what this job will need: first of what is being vacated, and then of what is free.
        coming_gpus = gpus - len(self._free_gpus)
        self._take_free_gpus(max(demand.gpus - coming_gpus, 0))
        self._coming_gpus = max(coming_gpus - demand.gpus, 0)
        self._coming_slots += len(victims) - needed_slots
        if self._coming_slots < 0:
            self._free_slots -= 1
            self._coming_slots = 0
        self.decisions.wait[demand.job_id] = "Waiting for a spot job to give way"
        return True

    def _reserve(self, demand: Demand) -> _Reservation:
        """Return when the job will have its GPUs at the latest, and how many will then be spare."""

        def release_time(holding: Holding) -> float:
            return self._now if holding.leaving or (holding.spot and not demand.spot) else holding.ends_by

        at = self._now
        available = len(self._free_gpus)
        for holding in sorted(self._running, key=release_time):
            if available >= demand.gpus:
                break
            at = release_time(holding)
            available += len(holding.gpus)
        return _Reservation(demand.job_id, demand.spot, at, max(available - demand.gpus, 0))

    def _take_free_gpus(self, count: int) -> tuple[int, ...]:
        taken = self._free_gpus[:count]
        del self._free_gpus[:count]
        return tuple(taken)


def _gpus(count: int) -> str:
    return "1 GPU" if count == 1 else f"{count} GPUs"
