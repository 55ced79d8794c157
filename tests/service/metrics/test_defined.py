import asyncio
import math

import pytest

from trainshed.model.jobs.job import MetricPoint
from trainshed.model.jobs.spec import MetricRule
from trainshed.service.metrics.defined import MetricExtractor

LOSS = MetricRule("loss", r"loss=(\S+)")


def extract(extractor, at, output):
    """The points, with None for a value that is not known."""
    points = asyncio.run(extractor.extract(at, output))
    return [
        MetricPoint(point.name, point.at, point.value if math.isfinite(point.value) else None)
        for point in points
    ]


@pytest.mark.parametrize(
    ("regex", "output", "expected"),
    [
        (r"loss=(\S+)", b"loss=1 val_loss=9\nnothing\n\xff loss=-2e-1\n", [1, -0.2]),
        (r"reward: (\d+(\.\d+)?)", b"reward: 1.5\n", [1.5]),
        (r"^(\d+)$", b"1\nx 2\n3\n", [1, 3]),
        (r"loss:\s+(\d+)", b"loss:\n5\n", []),
        (r"#011train-rmse:([0-9.]+)", b"[0]\ttrain-rmse:0.25\n", [0.25]),
        (r"a=(\d)|b=(\d)", b"b=1\na=2\n", [2]),
        (r"loss=\d", b"loss=1\n", []),
    ],
)
def test_a_line_gives_the_first_group_of_its_first_match(regex, output, expected):
    extractor = MetricExtractor([MetricRule("m", regex)])

    assert extract(extractor, 7, output) == [MetricPoint("m", 7, value) for value in expected]
    assert extractor.take_notices() == []


def test_values_that_are_not_finite_numbers_are_told_of_with_one_notice_each():
    extractor = MetricExtractor([LOSS])
    output = b"loss=nan\nloss=inf\nloss=high\nloss=1e999\nloss=3\n"

    assert extract(extractor, 1, output) == [MetricPoint("loss", 1, value) for value in (None, None, None, 3)]
    not_finite, not_a_number = extractor.take_notices()
    assert "such as nan" in not_finite
    assert "such as 'high'" in not_a_number
    extract(extractor, 2, output)
    assert extractor.take_notices() == []


@pytest.mark.parametrize(
    "output", [b"a" * 80 + b"!\n", (b"a" * 16 + b"!\n") * 20_000], ids=["one endless line", "many slow lines"]
)
def test_a_regex_that_takes_too_long_is_dropped_and_the_others_go_on(output):
    extractor = MetricExtractor([MetricRule("slow", "((a|aa)+)$"), LOSS])

    assert extract(extractor, 1, output + b"loss=1\n") == [
        MetricPoint("slow", 1, None),
        MetricPoint("loss", 1, 1),
    ]
    [notice] = extractor.take_notices()
    assert notice.startswith("Metric 'slow' is no longer recorded")
    assert extract(extractor, 2, b"aa\nloss=2\n") == [MetricPoint("loss", 2, 2)]
    assert extractor.take_notices() == []


@pytest.mark.parametrize(
    ("regex", "line", "has_diverged"),
    [
        (r"loss=([0-9.]+)", "loss=nan", True),
        (r"loss=([0-9.]*)", "loss=NaN", True),
        (r"loss: (\d+\.\d+),", "lr: inf, loss: -inf, acc: 0.5", True),
        (r"loss=(\d+);", "loss=Infinity;", True),
        (r"loss=(\d\.\d+e-\d+)", "loss=nan", True),
        (r"loss=(\S+)", "loss=nan,", True),
        (r"loss=([0-9.]+)", "loss=none, grad=nan", False),
        (r"loss ([0-9.]+)", "loss INFO nanoGPT", False),
    ],
)
def test_a_value_that_is_not_finite_is_seen_even_if_the_regex_wants_digits(regex, line, has_diverged):
    found = extract(MetricExtractor([MetricRule("m", regex)]), 1, f"{line}\n".encode())

    assert found == ([MetricPoint("m", 1, None)] if has_diverged else [])


@pytest.mark.parametrize(
    ("regex", "output"),
    [("((a|aa)+)$", b"a" * 80 + b"!\n"), (LOSS.regex, b"loss=1\n" * 50_000)],
    ids=["slow", "flood"],
)
def test_other_work_goes_on_while_metrics_are_found(regex, output):
    async def count_turns():
        finding = asyncio.ensure_future(MetricExtractor([MetricRule("m", regex)]).extract(1, output))
        turns = 0
        while not finding.done():
            turns += 1
            await asyncio.sleep(0)
        return turns

    assert asyncio.run(count_turns()) > 3


def test_the_value_before_a_nan_is_not_the_final_one(shed):
    definitions = [{"Name": name, "Regex": f"{name}=([0-9.]+)"} for name in ("diverged", "recovered")]
    name = shed.run(
        "print('diverged=0.2 recovered=nan'); print('diverged=nan recovered=0.4')",
        AlgorithmSpecification={
            "TrainingImage": "trainshed",
            "TrainingInputMode": "File",
            "MetricDefinitions": definitions,
        },
    )

    final = shed.show(name)["FinalMetricDataList"]

    assert [(each["MetricName"], each["Value"]) for each in final] == [("recovered", 0.4)]
