import math
import random

from trainshed.model.inference.endpoints.traffic import Durations


def test_merged_histograms_give_percentiles_within_a_tenth():
    chance = random.Random(0)
    values = [chance.lognormvariate(8, 2) for _ in range(2000)]
    halves = [Durations(), Durations()]
    for number, value in enumerate(values):
        halves[number % 2].add(value)
    merged = Durations()
    for half in halves:
        merged.merge(half)

    values.sort()
    assert (merged.count, merged.minimum, merged.maximum) == (2000, values[0], values[-1])
    for percent in (1, 50, 99, 100):
        exact = values[math.ceil(percent * 20) - 1]
        assert exact <= merged.percentile(percent) <= exact * 1.1
    assert merged.count_up_to(4096) == sum(value <= 4096 for value in values)
