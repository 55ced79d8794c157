"""The order of the queue."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.model.jobs.scheduling.fair_share import (
    HALF_LIFE_S,
    LOOKAHEAD,
    Claim,
    FairQueue,
    attempt_use_s,
    decayed,
    over_limits,
)
from trainshed.model.settings.config import KeyLimit

KEYS = st.sampled_from("abc")
JOBS = st.lists(st.tuples(KEYS, st.integers(0, 2), st.booleans(), st.booleans()), max_size=3 * LOOKAHEAD)


def queue_of(*key_ids):
    queue = FairQueue()
    for number, key_id in enumerate(key_ids):
        queue.add(Claim(number, f"{key_id}{number}", key_id, 0, False))
    return queue


@given(JOBS, st.dictionaries(KEYS, st.floats(0, 20_000)))
def test_positions_the_front_and_the_whole_order_agree(jobs, scores):
    queue = FairQueue()
    for number, (key_id, gpus, spot, is_stopped) in enumerate(jobs):
        queue.add(Claim(number // 2, str(number), key_id, gpus, spot))
        if is_stopped:
            queue.discard(str(number // 2))

    order, front = queue.in_order(scores), queue.front(scores)

    assert [queue.position(claim.job_id, scores) for claim in order] == list(range(1, len(order) + 1))
    assert front == [claim for claim in order if claim in front]
    assert front[:LOOKAHEAD] == order[:LOOKAHEAD]
    for key_id in "abc":
        own = [claim for claim in order if claim.key_id == key_id]
        assert own == sorted(own, key=lambda claim: (claim.spot, claim))


def test_keys_with_equal_use_take_turns():
    assert [claim.job_id for claim in queue_of(*"aaabb").in_order({})] == ["a0", "b3", "a1", "b4", "a2"]


def test_the_key_that_used_less_goes_first():
    order = queue_of(*"aabb").in_order({"a": 10 * 3600})

    assert [claim.key_id for claim in order] == ["b", "b", "a", "a"]


def test_the_front_does_not_grow_with_the_queue():
    assert len(queue_of(*"a" * 1000).front({})) == LOOKAHEAD


def test_use_halves_each_day_however_it_is_cut_into_attempts():
    two_days = attempt_use_s(4, 2 * HALF_LIFE_S)

    assert two_days == pytest.approx(
        attempt_use_s(4, HALF_LIFE_S) + decayed(attempt_use_s(4, HALF_LIFE_S), HALF_LIFE_S)
    )
    assert attempt_use_s(0, 60) == pytest.approx(60, rel=0.01)


def test_a_replica_counts_against_its_keys_gpus_and_not_its_jobs():
    running = [Claim(0, "serving", "key", 1, False, is_replica=True)]
    queue = [
        Claim(1, "job", "key", 0, False),
        Claim(2, "replica", "key", 0, False, is_replica=True),
        Claim(3, "gpu-replica", "key", 1, False, is_replica=True),
    ]

    assert list(over_limits(queue, running, {"key": KeyLimit(jobs=1, gpus=1)})) == ["gpu-replica"]
