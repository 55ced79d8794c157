import asyncio
import math
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.model.jobs.job import MetricPoint
from trainshed.model.jobs.spec import MetricRule
from trainshed.service.metrics.curves import read_curves
from trainshed.service.metrics.defined import MetricExtractor
from trainshed.store.database import Database
from trainshed.store.metrics import Metrics


def found(output, extractor=None, at=1):
    series = {}
    for point in asyncio.run((extractor or MetricExtractor(())).extract(at, output.encode() + b"\n")):
        series.setdefault(point.name.removeprefix("trainshed:").removeprefix("auto:"), []).append(point.value)
    return series


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("loss=0.3", {"loss": [0.3]}),
        ("loss: 0.3\nLoss = 2e-1.", {"loss": [0.3, 0.2]}),
        ("Train loss: 1.5, Val Acc: 91.2%", {"train_loss": [1.5], "val_acc": [91.2]}),
        (
            '{"step": 10, "val": {"loss": 1, "ok": true}, "note": "acc=1"}',
            {"val/loss": [1], "step:val/loss": [10]},
        ),
        (
            "{'loss': 0.9, 'learning_rate': 5e-05, 'epoch': 0.5}\n"
            "{'loss': '0.7', 'learning_rate': '4e-05', 'epoch': '1'}",
            {
                "loss": [0.9, 0.7],
                "epoch:loss": [0.5, 1],
                "learning_rate": [5e-5, 4e-5],
                "epoch:learning_rate": [0.5, 1],
            },
        ),
        (
            "Epoch 3/9\n1/9 ━━ - loss: 0.8\b\b\r\x1b[1m9/9\x1b[0m ━━ 1s 2ms/step - loss: 0.4 - val_loss: 0.5",
            {"loss": [0.4], "epoch:loss": [3], "val_loss": [0.5], "epoch:val_loss": [3]},
        ),
        ("Epoch [2/5], Step [100/600], Loss: 0.25", {"loss": [0.25], "step:loss": [100]}),
        ("[0]\tvalidation-rmse:0.25", {"validation-rmse": [0.25]}),
        ("2031-01-01 10:00:00,1 INFO loss=tensor(0.5, device='cuda:0')", {"loss": [0.5]}),
        ("top10: 0.5\ntop10: 0.5\ntop10: 0.6", {"top10": [0.5, 0.6]}),
        ("loss=-inf\nloss=1e999\nloss=3", {"loss": [float("-inf"), float("inf"), 3]}),
        ("missing=nan\nmissing=nan", {}),
    ],
)
def test_the_usual_forms_are_read(output, expected):
    assert found(output) == expected


@pytest.mark.parametrize(
    "output",
    [
        "Namespace(lr=0.1, epochs=3, loss_scale=128)\nNamespace(lr=0.1, epochs=3, loss_scale=128)",
        "Map:  10%|#  | 1/10 [00:01<00:09, 1.00it/s]\nMap: 100%|###| 10/10 [00:10<00:00, 1.10it/s]",
        "SM_NUM_CPUS=4\nSM_NUM_CPUS=8",
        "rank=0 pid=11 device cuda:0 at localhost:80\nrank=1 pid=12 device cuda:1 at localhost:81",
        "torch==2.1.0 version: 1.2.3\ntorch==2.2.0 version: 1.2.4",
        "started: 10:30:00 date=2031-01-01 url=http://a/?loss=1\nstarted: 11:30:00 date=2032-01-01",
        "train.py:12: UserWarning: x\ntrain.py:13: UserWarning: x",
    ],
)
def test_settings_addresses_and_versions_are_not_metrics(output):
    assert found(output) == {}


def test_a_job_with_definitions_gets_only_those_and_cannot_take_our_names():
    extractor = MetricExtractor(
        [MetricRule("mine", r"acc=(\S+)"), MetricRule("trainshed:cpu_cores", r"=(\d)")]
    )

    assert found("loss=1 acc=2", extractor) == {"mine": [2]}
    assert "are reserved" in extractor.take_notices()[0]


def test_a_flood_is_sampled_from_end_to_end_with_one_notice():
    extractor = MetricExtractor(())
    values = found("\n".join(f"loss={n}" for n in range(100_000)), extractor)["loss"]

    assert len(values) < 21_000
    assert (values[0], values[-1]) == (0, 99_999)
    assert values == sorted(set(values))
    assert "keep only some" in extractor.take_notices()[0]
    assert len(found("\n".join(["loss=1"] * 30_000), extractor, at=1.01)["loss"]) < 6000
    assert found("chatter 10:30:00\n" * 100_000 + "loss=1\nloss=2\nend", extractor, at=2) == {"loss": [1, 2]}
    assert extractor.take_notices() == []


def test_the_number_of_names_is_bounded():
    extractor = MetricExtractor(())

    assert len(found("\n".join(f"class{n}_f1=1" for n in range(500)), extractor)) == 60
    assert "Only the first 60" in extractor.take_notices()[0]


PIECES = [
    b"loss",
    b"epoch ",
    b"step",
    b"=",
    b": ",
    b"1",
    b".5",
    b"e999",
    b'{"',
    b'"',
    b"}",
    b"\n",
    b"\r",
    b"\xff",
    b" ",
]


@given(st.lists(st.lists(st.sampled_from([*PIECES, b"\\ud800", b"\x1b["])).map(b"".join), max_size=4))
def test_any_output_gives_finite_points_with_storable_names(batches):
    extractor = MetricExtractor(())
    for point in [point for batch in batches for point in asyncio.run(extractor.extract(1, batch))]:
        assert math.isfinite(point.value)
        assert point.name.isprintable()


def test_curves_are_per_host_and_thinning_keeps_a_spike(tmp_path):
    output = "".join(f"step={2 * n} loss={99 if n == 1234 else 1 / n}\n" for n in range(1, 5001)).encode()
    with closing(Database(tmp_path / "state.db")) as database:
        metrics = Metrics(database)
        metrics.add("job", "algo-1", asyncio.run(MetricExtractor(()).extract(1, output)))
        metrics.add(
            "job", "algo-2", asyncio.run(MetricExtractor(()).extract(2, b"step=1 loss=2\nstep=1 loss=3\n"))
        )
        metrics.add("job", "algo-1", [MetricPoint("trainshed:cpu_cores", 3, 1)])
        first, second, cpu = asyncio.run(read_curves(metrics, "job", max_points=100))

    assert (first.name, first.source, first.count, first.unit, first.rising) == (
        "loss",
        "automatic",
        5000,
        "step",
        True,
    )
    assert len(first.value) <= 100
    assert (first.number[0], first.number[-1], first.place[first.value.index(99)]) == (1, 5000, 2468)
    assert (second.host, second.value, second.rising) == ("algo-2", [2, 3], False)
    assert (cpu.name, cpu.source) == ("cpu_cores", "resource")


def test_resource_use_does_not_get_the_steps_of_a_printed_metric_of_its_name(tmp_path):
    output = b"step=10 memory_bytes=5\nstep=20 memory_bytes=6\n"
    with closing(Database(tmp_path / "state.db")) as database:
        metrics = Metrics(database)
        metrics.add("job", "algo-1", asyncio.run(MetricExtractor(()).extract(1, output)))
        metrics.add("job", "algo-1", [MetricPoint("trainshed:memory_bytes", 3, 1000)])
        curves = asyncio.run(read_curves(metrics, "job"))

    assert {curve.source: curve.place for curve in curves} == {"automatic": [10, 20], "resource": []}


def test_the_end_of_a_sentence_is_no_metric():
    assert found("dataset length is: 16\ndataset length is: 4") == {}


@pytest.mark.parametrize("setting", ['SM_HPS={"learning_rate": 0.5}', "Namespace(learning_rate=0.5)"])
def test_a_printed_hyperparameter_is_not_the_first_point(setting):
    output = f"{setting}\nepoch 1 learning_rate=0.2\nepoch 2 learning_rate=0.1"
    assert found(output) == {"learning_rate": [0.2, 0.1], "epoch:learning_rate": [1, 2]}
