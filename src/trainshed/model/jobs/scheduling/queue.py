"""Decides which queued jobs start on this machine, which wait, and which spot jobs are interrupted.

`service/placement/local.py` calls `schedule` for each round of scheduling. Nothing is kept between rounds.

The first job that must wait for GPUs gets a reservation. A later job may start before it
(backfill) only if it will end in time, or uses GPUs that the first can spare. Spot jobs are
interrupted for on-demand ones, which are all the others.

For example, of 4 GPUs, a running job holds 2 until noon, and the first in the queue needs 3. Its reservation is for
noon, with 1 GPU spare. A later job may take both free GPUs if it will end by noon, and otherwise only one.

A slot is the right to run one job. Replicas, the jobs that serve endpoints, have slots of their own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trainshed.model.jobs.job import name_of


class Demand(NamedTuple):
    """A queued job, and what it needs besides a slot."""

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
    interrupt: dict[str, str] = field(default_factory=dict)  # Each spot job, and the job it gives way to.
    wait: dict[str, str] = field(default_factory=dict)  # Each job, and a sentence on what it waits for.


@dataclass
class _Reservation:
    """A promise to the first job that waits for GPUs: no later job of its sort, spot or on-demand, will delay it."""

    job_id: str
    spot: bool
    at: float  # When the job will have its GPUs at the latest.
    spare: int  # How many GPUs other jobs may still hold then.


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
    machine = _Machine(running, slots=slots, replica_slots=replica_slots, gpus=gpus, now=now)
    on_demand_first = sorted(queue, key=lambda demand: demand.spot)
    for demand in on_demand_first:
        machine.consider(demand)
    return machine.decisions


class _Machine:
    """What is free on the machine, as the decisions of one round use it up."""

    def __init__(
        self, running: Sequence[Holding], *, slots: int, replica_slots: int, gpus: Sequence[int], now: float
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
        # An interrupted spot job takes a while to end, so its slot and GPUs are "coming", and not yet free.
        # These count what is coming and has not been set aside for a waiting job.
        self._coming_slots = 0
        self._coming_gpus = 0
        self._reservation: _Reservation | None = None

    def consider(self, demand: Demand) -> None:
        """Decide whether one queued job starts, has spot jobs interrupted for it, or waits."""
        if demand.is_replica and self._free_replica_slots < 1:
            self._wait(demand, f"Waiting for a replica's slot: all {self._replica_slots} are in use")
            return

        reservation = self._reservation_at_risk(demand)
        if reservation and demand.gpus > reservation.spare:
            self._wait(demand, f"Waiting for {_gpus(demand.gpus)}, behind {name_of(reservation.job_id)}")
            return

        gets_room = self._try_to_start(demand) or self._try_to_make_room(demand)
        if not gets_room:
            self._wait_for_room(demand)
        elif reservation:
            reservation.spare -= demand.gpus

    def _reservation_at_risk(self, demand: Demand) -> _Reservation | None:
        """Return the reservation if this job may still run when it is due, and so can use only its spare GPUs."""
        reservation = self._reservation_for_sort_of(demand)
        if reservation and self._now + demand.max_runtime_s > reservation.at:
            return reservation
        return None

    def _reservation_for_sort_of(self, demand: Demand) -> _Reservation | None:
        """Return the reservation, if a job of the same sort (spot or on-demand) has it.

        A spot job may ignore an on-demand job's reservation, since it will give way when that is due.
        """
        if self._reservation and self._reservation.spot == demand.spot:
            return self._reservation
        return None

    def _try_to_start(self, demand: Demand) -> bool:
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

    def _try_to_make_room(self, demand: Demand) -> bool:
        """Interrupt the spot jobs that an on-demand job needs gone. Return False if that would not be enough."""
        if demand.spot:
            return False
        needed_slots = 0 if demand.is_replica else 1  # `consider` has checked that a replica's slot is free.
        victims = self._choose_victims(demand, needed_slots)
        if victims is None:
            return False
        for victim in victims:
            self._running.remove(victim)
            if not victim.leaving:
                self.decisions.interrupt[victim.job_id] = demand.job_id
        self._coming_slots += len(victims)  # A replica is never a spot job, so each frees a job's slot.
        self._coming_gpus += sum(len(victim.gpus) for victim in victims)
        self._set_aside(slots=needed_slots, gpus=demand.gpus)
        self._wait(demand, "Waiting for a spot job to give way")
        return True

    def _choose_victims(self, demand: Demand, needed_slots: int) -> list[Holding] | None:
        """Return the spot jobs whose going makes room for the job, or None if no choice would.

        The list is empty if enough is coming already.
        """
        slots = self._free_slots + self._coming_slots
        gpus = len(self._free_gpus) + self._coming_gpus
        # Jobs that are leaving already are chosen first. Then come the newest, which have the least to lose.
        newest_first = [each for each in reversed(self._running) if each.spot]
        spot_jobs = sorted(newest_first, key=lambda each: 0 if each.leaving else 1)
        victims = []
        for holding in spot_jobs:
            if holding.gpus and gpus < demand.gpus:
                victims.append(holding)
                gpus += len(holding.gpus)
        if slots < needed_slots and not victims:
            victims = spot_jobs[:1]  # Only a slot is lacking, and any spot job frees one.
        if slots + len(victims) < needed_slots or gpus < demand.gpus:
            return None
        return victims

    def _set_aside(self, *, slots: int, gpus: int) -> None:
        """Keep room for a job that waits: first of what is coming, and then of what is free."""
        coming_slots = min(slots, self._coming_slots)
        self._coming_slots -= coming_slots
        self._free_slots -= slots - coming_slots
        coming_gpus = min(gpus, self._coming_gpus)
        self._coming_gpus -= coming_gpus
        self._take_free_gpus(gpus - coming_gpus)

    def _wait_for_room(self, demand: Demand) -> None:
        """Record what the job lacks. The first job of its sort that lacks GPUs gets the reservation."""
        if demand.gpus <= len(self._free_gpus):
            self._wait(demand, f"Waiting for a slot: all {self._slots} are in use")
            return
        self._wait(demand, f"Waiting for {_gpus(demand.gpus)} of this machine's {self._gpu_count}")
        if self._reservation_for_sort_of(demand) is None:
            # A spot job's may replace an on-demand job's, since all on-demand jobs have been considered by then.
            self._reservation = self._reserve(demand)

    def _reserve(self, demand: Demand) -> _Reservation:
        """Return when the job will have its GPUs at the latest, and how many will then be spare."""

        def release_time(holding: Holding) -> float:
            would_give_way = holding.spot and not demand.spot
            return self._now if holding.leaving or would_give_way else holding.ends_by

        at = self._now
        available = len(self._free_gpus)
        for holding in sorted(self._running, key=release_time):
            if available >= demand.gpus:
                break
            at = release_time(holding)
            available += len(holding.gpus)
        return _Reservation(demand.job_id, spot=demand.spot, at=at, spare=max(available - demand.gpus, 0))

    def _wait(self, demand: Demand, reason: str) -> None:
        self.decisions.wait[demand.job_id] = reason

    def _take_free_gpus(self, count: int) -> tuple[int, ...]:
        taken = self._free_gpus[:count]
        del self._free_gpus[:count]
        return tuple(taken)


def _gpus(count: int) -> str:
    return "1 GPU" if count == 1 else f"{count} GPUs"
