"""The scheduler's decisions, played out on a simulated machine."""

import math

from hypothesis import given
from hypothesis import strategies as st

from trainshed.model.jobs.scheduling.queue import Demand, Holding, schedule

GPUS = [0, 1, 2, 3]
JOBS = st.lists(
    st.tuples(st.integers(0, 4), st.booleans(), st.integers(1, 9), st.integers(0, 2)), max_size=14
)


def play(arrivals, slots):
    """Return when each job last started. `arrivals` maps a time to the demands that come then."""
    queue, running, demands, started = [], [], {}, {}
    for now in range(400):
        queue += [demands[each.job_id] for each in running if each.leaving]
        running = [each for each in running if each.ends_by > now and not each.leaving]
        queue += arrivals.get(now, [])
        demands |= {demand.job_id: demand for demand in queue}
        queue.sort(key=lambda demand: list(demands).index(demand.job_id))
        decisions = schedule(queue, running, slots=slots, gpus=GPUS, now=now)

        assert decisions.start.keys() | decisions.wait.keys() == {demand.job_id for demand in queue}
        assert all(
            demands[spot].spot and not demands[other].spot for spot, other in decisions.interrupt.items()
        )
        running = [each._replace(leaving=each.job_id in decisions.interrupt) for each in running]
        for name, gpus in decisions.start.items():
            assert len(gpus) == demands[name].gpus
            running.append(Holding(name, gpus, demands[name].spot, now + demands[name].max_runtime_s))
            started[name] = now
        queue = [demand for demand in queue if demand.job_id not in decisions.start]
        held = [gpu for each in running for gpu in each.gpus]
        assert len(held) == len(set(held))
        assert len(running) <= slots
    assert not queue
    return started


@given(JOBS, st.integers(1, 5))
def test_nothing_is_given_twice_and_every_job_starts(jobs, slots):
    arrivals, now = {}, 0
    for number, (gpus, spot, runtime_s, gap_s) in enumerate(jobs):
        now += gap_s
        arrivals.setdefault(now, []).append(Demand(str(number), gpus, spot, runtime_s))

    assert len(play(arrivals, slots)) == len(jobs)


def test_a_stream_of_small_jobs_cannot_starve_a_large_one():
    arrivals = {now: [Demand(f"small-{now}", 1, False, 3)] for now in range(60)}
    arrivals[5].append(Demand("large", 4, False, 1))

    assert play(arrivals, slots=8)["large"] == 8


def test_only_as_many_spot_jobs_give_way_as_are_needed():
    running = [Holding(f"spot-{gpu}", (gpu,), True, 99) for gpu in GPUS]

    decisions = schedule([Demand("urgent", 2, False, 1)], running, slots=8, gpus=GPUS, now=0)

    assert decisions.interrupt == {"spot-3": "urgent", "spot-2": "urgent"}


def test_replicas_and_jobs_have_slots_of_their_own():
    running = [Holding("job", (), False, 9), Holding("replica", (), False, math.inf, is_replica=True)]
    replicas = [Demand(name, 0, False, math.inf, is_replica=True) for name in ("second", "third")]

    decisions = schedule(
        [*replicas, Demand("next", 0, False, 9)], running, slots=2, replica_slots=2, gpus=GPUS, now=0
    )

    assert list(decisions.start) == ["second", "next"]
    assert decisions.wait == {"third": "Waiting for a replica's slot: all 2 are in use"}
