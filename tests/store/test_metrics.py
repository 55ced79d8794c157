from contextlib import closing

import pytest

from trainshed.model.jobs.job import MetricPoint
from trainshed.store.database import Database
from trainshed.store.metrics import Metrics, Summary

LOSS = [MetricPoint("loss", at, value) for at, value in [(60, 4), (60, 2), (119.9, 3), (240, 1)]]


@pytest.fixture
def metrics(tmp_path):
    with closing(Database(tmp_path / "state.db")) as database:
        metrics = Metrics(database)
        metrics.add("job", "algo-1", LOSS)
        metrics.add("other", "algo-1", [MetricPoint("loss", 61, 99)])
        yield metrics


def test_the_final_value_is_the_latest_one_unless_the_metric_diverged(metrics):
    metrics.add(
        "job", "algo-2", [MetricPoint("loss", 100, 7), MetricPoint("top", 1, 1), MetricPoint("top", 1, 2)]
    )
    assert metrics.final("job") == [MetricPoint("loss", 240, 1), MetricPoint("top", 1, 2)]

    metrics.add("job", "algo-1", [MetricPoint("loss", 300, float(text)) for text in ("nan", "inf", "-1e308")])

    assert metrics.final("job") == [MetricPoint("top", 1, 2)]


def test_a_series_keeps_every_point_in_order(metrics):
    assert metrics.series("job", "loss") == LOSS
    assert metrics.series("job", "loss", start_at=61, end_at=240) == LOSS[2:3]
    assert metrics.series("job", "loss", limit=1) == LOSS[:1]


def test_summaries_cover_the_periods_that_have_values(metrics):
    assert metrics.summaries("job", "loss", 0, 300, 60) == [Summary(60, 3, 9, 2, 4), Summary(240, 1, 1, 1, 1)]


def test_deleting_leaves_other_jobs_alone(metrics):
    metrics.delete("job")

    assert (metrics.final("job"), metrics.series("job", "loss")) == ([], [])
    assert metrics.final("other") == [MetricPoint("loss", 61, 99)]


def test_our_own_series_stay_out_of_what_aws_apis_read(metrics):
    ours = MetricPoint("trainshed:cpu_cores", 70, 2)
    metrics.add("job", "algo-1", [ours])

    assert metrics.latest("job") == [LOSS[-1], ours]
    assert metrics.final("job") == [LOSS[-1]]
    assert metrics.summaries("job", ours.name, 0, 300, 60) == []
    listed = metrics.list_series(job_id="job", name=None, active_since=0, after_id=0, limit=9)
    assert [series.name for series in listed] == ["loss"]


def test_a_long_series_is_read_whole_in_pages_and_outlined_from_end_to_end(metrics):
    points = [MetricPoint("long", 1 + n // 2, n) for n in range(9000)]
    metrics.add("job", "algo-1", points)

    pages = list(metrics.pages("job", "long"))
    outline = metrics.outline("job", "algo-1", points[-1], 20)

    assert metrics.outline("job", "algo-2", points[-1], 20) == [8999]
    assert len(pages) > 1
    assert [value for page in pages for batch in page for value in batch.values] == list(range(9000))
    assert (outline[0], outline[-1], len(outline)) == (0, 8999, 21)
    assert 4000 < outline[10] < 5000
