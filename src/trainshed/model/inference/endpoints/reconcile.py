"""Decides which of an endpoint's replicas to start and stop next, and when a deployment has succeeded or failed.

A new deployment is pending while its replicas start beside those of the live one. It is promoted
once they are all ready, and rejected if they cannot load or keep crashing. A replica that is no
longer wanted is first retired, so that it gets no new requests, and stopped once it has answered
those that it has. `service/controllers/endpoints/controller.py` calls `decide` and carries out the steps.

A replica is active until it is retired or ends. It belongs to a generation, which is the number that deployments
share if they run the same models.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trainshed.model.inference.endpoints.records import Deployment, Endpoint, EndpointStatus, Replica, Variant

STABLE_AFTER_S = 10  # A replica that was ready for so long is not part of a crash loop.
FIRST_BACKOFF_S = 1
LONGEST_BACKOFF_S = 60
MAX_CRASHES_OF_A_DEPLOYMENT = 3  # In a row, for each replica that a pending variant needs.


class Load(NamedTuple):
    """What the proxy knows of an endpoint. Replicas are given by their numbers."""

    ready: frozenset[int] = frozenset()  # They answer /ping now.
    busy: frozenset[int] = frozenset()  # They have requests in flight.
    # When each variant last had a request. While it has one in flight, this is the current time.
    last_used_at: Mapping[str, float] = {}


class Start(NamedTuple):
    """The deployment and the variant for which to start a replica."""

    deployment: Deployment
    variant: Variant


class Backoff(NamedTuple):
    """The pause before a variant in a crash loop gets its next replica."""

    until: float
    crashes: int
    last: Replica  # The latest to crash.


@dataclass
class Steps:
    """What to do next. After `promote` or `reject` the record changes, and the rest is decided anew."""

    promote: bool = False  # Make the pending deployment the live one.
    reject: Replica | None = None  # Give the pending deployment up, because of this replica.
    start: list[Start] = field(default_factory=list)
    retire: list[Replica] = field(default_factory=list)
    stop: list[Replica] = field(default_factory=list)
    remove: bool = False  # Delete the endpoint's record.
    look_again_at: float = math.inf


def decide(
    endpoint: Endpoint,
    replicas: Sequence[Replica],
    load: Load,
    *,
    now: float,
    idle_s: float,
    is_suspended: bool = False,
) -> Steps:
    """Return the next steps. `replicas` are oldest first.

    A variant with a count of 0 sleeps after `idle_s` without a request. A suspended endpoint runs no replica.
    """
    is_deleting = endpoint.state is EndpointStatus.DELETING
    steps = Steps()
    kept: set[int] = set()  # The numbers of the active replicas that are still wanted.
    if not is_deleting and not is_suspended:
        if endpoint.pending:
            if culprit := _culprit(endpoint.pending, replicas):
                return Steps(reject=culprit)
            if _is_ready(endpoint.pending, replicas, load):
                return Steps(promote=True)
        for start, count in _wanted(endpoint, replicas, load, now=now, idle_s=idle_s, steps=steps):
            own = replicas_of(start.deployment, start.variant, replicas)
            active = [each for each in own if each.is_active]
            # The ready ones are kept first, and then the oldest.
            active.sort(key=lambda each: 0 if each.number in load.ready else 1)
            kept.update(each.number for each in active[:count])
            if len(active) < count:
                _start_missing(start, count - len(active), own, now, steps)

    running = [each for each in replicas if each.ended_at is None]
    steps.retire = [each for each in running if each.is_active and each.number not in kept]
    steps.stop = [each for each in running if each.is_retired and each.number not in load.busy]
    steps.remove = is_deleting and not running
    return steps


def replicas_of(deployment: Deployment, variant: Variant, replicas: Sequence[Replica]) -> list[Replica]:
    """Return those of the replicas that belong to one variant of a deployment."""
    return [r for r in replicas if r.generation == deployment.generation and r.variant == variant.name]


def backoff(own: Sequence[Replica]) -> Backoff | None:
    """Return the pause that follows a variant's latest crashes, or None if it is not in a crash loop.

    `own` are that variant's replicas, with those that have ended.
    """
    crashes = _crashes_in_a_row(own)
    if not crashes:
        return None
    last = crashes[-1]
    pause_s = min(FIRST_BACKOFF_S * 2 ** (len(crashes) - 1), LONGEST_BACKOFF_S)
    return Backoff((last.ended_at or 0) + pause_s, len(crashes), last)


def _crashes_in_a_row(own: Sequence[Replica]) -> list[Replica]:
    """Return the replicas that have failed since the last stable one ended, in the order of their ends."""
    crashes: list[Replica] = []
    ended = [each for each in own if each.ended_at is not None]
    for replica in sorted(ended, key=lambda each: each.ended_at or 0):
        if replica.was_stable:
            crashes = []
        elif replica.failure:
            crashes.append(replica)
    return crashes


def _culprit(pending: Deployment, replicas: Sequence[Replica]) -> Replica | None:
    """Return the replica that shows that the pending deployment cannot work, if there is one."""
    for variant in pending.variants:
        own = [r for r in replicas_of(pending, variant, replicas) if r.created_at >= pending.started_at]
        for replica in own:
            if replica.failed_to_load:
                return replica
        crashes = _crashes_in_a_row(own)
        # One reboot takes all of a variant's replicas at once, so the limit grows with their number.
        if len(crashes) >= MAX_CRASHES_OF_A_DEPLOYMENT * _replicas_to_promote(variant):
            return crashes[-1]
    return None


def _replicas_to_promote(variant: Variant) -> int:
    """Return how many ready replicas a pending variant needs. One that may sleep must also load once."""
    return max(variant.count, 1)


def _is_ready(pending: Deployment, replicas: Sequence[Replica], load: Load) -> bool:
    """Return whether every variant of the pending deployment has enough ready replicas."""
    for variant in pending.variants:
        ready = [r for r in replicas_of(pending, variant, replicas) if r.is_active and r.number in load.ready]
        if len(ready) < _replicas_to_promote(variant):
            return False
    return True


def _wanted(
    endpoint: Endpoint, replicas: Sequence[Replica], load: Load, *, now: float, idle_s: float, steps: Steps
) -> list[tuple[Start, int]]:
    """Return each live or pending variant, with the number of replicas that it should have now.

    A pending deployment that changes only counts or weights has the live one's generation, and so shares its
    replicas. The larger number then counts. `steps.look_again_at` is moved up to when a variant falls asleep.
    """
    # By generation and variant name.
    wanted: dict[tuple[int, str], tuple[Start, int]] = {}
    if live := endpoint.live:
        for variant in live.variants:
            count = variant.count
            if count == 0:
                sleeps_at = _last_activity(variant, replicas_of(live, variant, replicas), load, now) + idle_s
                if now < sleeps_at:
                    count = 1
                    steps.look_again_at = min(steps.look_again_at, sleeps_at)
            wanted[live.generation, variant.name] = Start(live, variant), count
    if pending := endpoint.pending:
        for variant in pending.variants:
            key = pending.generation, variant.name
            _, live_count = wanted.get(key, (None, 0))
            pending_count = _replicas_to_promote(variant)
            if pending_count > live_count:
                wanted[key] = Start(pending, variant), pending_count
    return list(wanted.values())


def _last_activity(variant: Variant, own: Sequence[Replica], load: Load, now: float) -> float:
    """Return when a variant last had a request or was still loading."""
    moments = [load.last_used_at.get(variant.name, -math.inf)]
    moments += [now if each.ready_at is None else each.ready_at for each in own if each.is_active]
    return max(moments)


def _start_missing(start: Start, missing: int, own: Sequence[Replica], now: float, steps: Steps) -> None:
    """Add `missing` starts to `steps`, or in a crash loop only the time to look again."""
    pause = backoff(own)
    if pause and now < pause.until:
        steps.look_again_at = min(steps.look_again_at, pause.until)
    else:
        steps.start += [start] * missing
