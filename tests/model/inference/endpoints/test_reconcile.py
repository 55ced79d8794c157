"""`decide`, in a simulated world where replicas load, crash and are sent requests at random."""

import math
import random

import pytest
from msgspec.structs import replace

from trainshed.model.inference.endpoints.reconcile import LONGEST_BACKOFF_S, Load, decide, replicas_of
from trainshed.model.inference.endpoints.records import Deployment, Endpoint, EndpointStatus, Replica, Variant
from trainshed.model.resources import OWNER

IDLE_S = 20


def deployment(generation, now, **counts):
    variants = tuple(
        Variant(name=name, model_name="m", instance_type="ml.m5.large", count=count)
        for name, count in counts.items()
    )
    return Deployment(
        generation=generation,
        started_at=now,
        config_name="c",
        config_request={},
        variants=variants,
        models={},
    )


class World:
    """Carries out the steps as the controller does, and checks what must hold for each."""

    def __init__(self, **counts):
        self.now = 0.0
        self.endpoint = Endpoint(
            name="e",
            region="r",
            created_by=OWNER,
            created_at=0,
            modified_at=0,
            pending=deployment(0, 0, **counts),
        )
        self.replicas = []
        self.ready = set()
        self.busy = set()
        self.stopping = set()
        self.last_used_at = {}
        self.is_removed = False
        self.look_again_at = math.inf

    def change(self, replica, **fields):
        self.replicas[replica.number] = replace(self.replicas[replica.number], **fields)

    def running(self):
        return [each for each in self.replicas if each.ended_at is None]

    def serving(self, variant):
        own = replicas_of(self.endpoint.live, variant, self.replicas)
        return [each for each in own if each.is_active and each.number in self.ready]

    def get_ready(self, replica):
        self.ready.add(replica.number)
        self.change(replica, ready_at=self.now)

    def end(self, replica, **fields):
        for numbers in (self.ready, self.busy, self.stopping):
            numbers.discard(replica.number)
        self.change(replica, ended_at=self.now, **fields)

    def begin_update(self, pending):
        self.endpoint = replace(self.endpoint, state=EndpointStatus.UPDATING, pending=pending)

    def reconcile(self):
        for _ in range(20):
            load = Load(frozenset(self.ready), frozenset(self.busy), self.last_used_at)
            steps = decide(self.endpoint, self.replicas, load, now=self.now, idle_s=IDLE_S)
            self.look_again_at = steps.look_again_at
            assert steps.look_again_at > self.now
            self.stopping.update(each.number for each in steps.stop)
            assert not self.stopping & self.busy, "A replica was stopped with a request in flight."
            self.is_removed = steps.remove
            if not (steps.promote or steps.reject or steps.start or steps.retire):
                return
            self.carry_out(steps)
        raise AssertionError("The steps never end.")

    def carry_out(self, steps):
        endpoint = self.endpoint
        if steps.promote:
            self.endpoint = replace(
                endpoint, state=EndpointStatus.IN_SERVICE, live=endpoint.pending, pending=None
            )
            assert all(len(self.serving(each)) >= max(each.count, 1) for each in endpoint.pending.variants)
        if steps.reject:
            state = EndpointStatus.IN_SERVICE if endpoint.live else EndpointStatus.FAILED
            self.endpoint = replace(endpoint, state=state, pending=None)
        is_serving = self.endpoint.live and endpoint.state is not EndpointStatus.DELETING
        variants = self.endpoint.live.variants if is_serving else ()
        before = [len(self.serving(variant)) for variant in variants]
        for replica in steps.retire:
            self.change(replica, is_retired=True)
        for variant, count in zip(variants, before, strict=True):
            assert len(self.serving(variant)) >= min(count, variant.count), "A needed replica was retired."
        for start in steps.start:
            number = len(self.replicas)
            self.replicas.append(
                Replica(
                    number=number,
                    job_id=str(number),
                    generation=start.deployment.generation,
                    variant=start.variant.name,
                    log_stream="",
                    created_at=self.now,
                )
            )

    def settle(self):
        """Let enough time pass in which nothing goes wrong."""
        self.busy.clear()
        for _ in range(6):
            self.now += LONGEST_BACKOFF_S
            for replica in self.running():
                if replica.number in self.stopping:
                    self.end(replica)
                elif replica.ready_at is None:
                    self.get_ready(replica)
            self.reconcile()


def random_event(world, chance):
    endpoint = world.endpoint
    replica = chance.choice(world.running() or [None])
    event = chance.choice(["load"] * 8 + ["request"] * 4 + ["answer"] * 3 + ["crash", "update", "scale"])
    if event in ("update", "scale") and endpoint.state is EndpointStatus.IN_SERVICE:
        names = [each.name for each in endpoint.live.variants]
        generation = endpoint.live.generation
        if event == "update":
            names = chance.sample(["a", "b", "c"], chance.randint(1, 2))
            generation = len(world.replicas) + 1
        world.begin_update(
            deployment(generation, world.now, **{name: chance.randint(0, 3) for name in names})
        )
    elif event == "request" and endpoint.live:
        variant = chance.choice(endpoint.live.variants)
        world.last_used_at[variant.name] = world.now
        world.busy.update(each.number for each in world.serving(variant)[:1])
    elif replica is None:
        return
    elif replica.number in world.stopping:
        world.end(replica)
    elif event == "load" and replica.ready_at is None:
        world.get_ready(replica)
    elif event == "answer":
        world.busy.discard(replica.number)
    elif event == "crash":
        has_loaded = replica.ready_at is not None
        world.end(
            replica,
            failure="crash",
            failed_to_load=not has_loaded and chance.random() < 0.3,
            was_stable=has_loaded and chance.random() < 0.5,
        )


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_whatever_happens_no_request_is_dropped_and_the_replicas_come_to_match_the_record(first_seed):
    for seed in range(first_seed, first_seed + 50):
        chance = random.Random(seed)
        world = World(a=chance.randint(0, 3))
        for _ in range(150):
            world.now += chance.choice([0.01, 0.5, 5])
            random_event(world, chance)
            world.reconcile()

        world.settle()
        live = world.endpoint.live
        assert not world.endpoint.state.is_changing, seed
        wanted = [(live.generation, v.name) for v in live.variants for _ in range(v.count)] if live else []
        assert sorted((each.generation, each.variant) for each in world.running()) == sorted(wanted), seed

        world.endpoint = replace(world.endpoint, state=EndpointStatus.DELETING)
        world.settle()
        assert world.is_removed, seed
        assert not world.running(), seed


def test_a_crash_loop_backs_off_and_a_stable_replica_is_replaced_at_once():
    world = World(a=1)
    world.settle()
    world.end(world.running()[0], failure="killed", was_stable=True)
    world.reconcile()
    pauses_s = []
    for _ in range(8):
        world.end(world.running()[0], failure="crash", failed_to_load=True)
        world.reconcile()
        assert not world.running()
        pauses_s.append(world.look_again_at - world.now)
        world.now = world.look_again_at
        world.reconcile()

    assert pauses_s == [1, 2, 4, 8, 16, 32, 60, 60]
    assert world.endpoint.state is EndpointStatus.IN_SERVICE


def test_a_lost_host_does_not_fail_a_deployment_and_a_failure_to_load_does():
    world = World(a=1)
    world.reconcile()
    world.end(world.running()[0], failure="lost")
    world.now += 1
    world.reconcile()
    assert world.endpoint.state is EndpointStatus.CREATING

    world.end(world.running()[0], failure="ImportError", failed_to_load=True)
    world.reconcile()
    assert world.endpoint.state is EndpointStatus.FAILED
