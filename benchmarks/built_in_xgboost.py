"""Built-in XGBoost on a large CSV file, beside plain scripts that train the same model."""

import argparse
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy
from common import judge, peak_memory_mb, report, temporary_shed

from support.built_in_xgboost import completed, submit
from support.components import python_of
from support.shed import channel

FEATURES = 50
ROUNDS = 20
RUNS = 3
_POLL_S = 0.05
_TRAIN = f"""
parameters = {{"objective": "binary:logistic"}}
xgboost.train(parameters, rows, {ROUNDS}, evals=[(rows, "train")]).save_model("model.ubj")
"""
# Neither checks the data. Which is quicker or leaner depends on the size and the cores, so we race both.
PLAIN_SCRIPTS = {
    "XGBoost's own parser": """
import xgboost
rows = xgboost.DMatrix("data/rows.csv?format=csv&label_column=0")
""",
    "Arrow into a QuantileDMatrix": f"""
import numpy, pyarrow, pyarrow.csv, xgboost
names = [str(number) for number in range({FEATURES + 1})]
batches = pyarrow.csv.open_csv(
    "data/rows.csv",
    pyarrow.csv.ReadOptions(column_names=names),
    convert_options=pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.float32())),
)
values = bytearray()
for batch in batches:
    values += numpy.asarray(batch.to_tensor()).data
table = numpy.frombuffer(values, numpy.float32).reshape(-1, len(names))
rows = xgboost.QuantileDMatrix(table[:, 1:], table[:, 0])
del table, values, batches, batch
pyarrow.default_memory_pool().release_unused()
""",
}


def write_rows(path, size_mb):
    random = numpy.random.default_rng(0)
    with path.open("wb") as file:
        while file.tell() < size_mb * 1e6:
            features = random.normal(0, 10, (10_000, FEATURES))
            labels = features[:, 0] * features[:, 1] + features[:, 2:9].sum(axis=1) > 0
            numpy.savetxt(file, numpy.column_stack([labels, features]), ["%d"] + ["%.4f"] * FEATURES, ",")


def watched_peak_mb(process):
    """Return the process's peak memory once it has ended."""
    peak_mb = 0
    with suppress(OSError, KeyError):
        while True:
            peak_mb = peak_memory_mb(process.pid)
            time.sleep(_POLL_S)
    return peak_mb


def run_plain(script):
    """Return the seconds and the megabytes."""
    started = time.perf_counter()
    command = [python_of("xgboost"), "-c", script + _TRAIN]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        peak_mb = watched_peak_mb(process)
    assert process.returncode == 0
    return time.perf_counter() - started, peak_mb


def run_built_in(shed):
    """Return the seconds from CreateTrainingJob to the job's end, and the training process's megabytes."""
    started = time.perf_counter()
    name = submit(
        shed,
        [channel("train", f"file://{os.getcwd()}/data", ContentType="text/csv")],
        {"objective": "binary:logistic", "num_round": str(ROUNDS)},
        options={"interpreter": python_of("xgboost"), "own_python": True},
        Environment={},
    )
    shed.wait_for_log(name, "Running built-in XGBoost")
    (process,) = (each for each in shed.processes(name) if "_trainshed_xgboost" in each.cmdline())
    peak_mb = watched_peak_mb(process)
    completed(shed, name)
    return time.perf_counter() - started, peak_mb


def built_in_xgboost(shed, size_mb=1000):
    """Built-in XGBoost trains 20 rounds on CSV with 50 features, beside plain scripts."""
    os.mkdir("data")
    write_rows(Path("data/rows.csv"), size_mb)
    runs = {label: [] for label in [*PLAIN_SCRIPTS, "built-in"]}
    for _ in range(RUNS):
        for label, script in PLAIN_SCRIPTS.items():
            runs[label].append(run_plain(script))
        runs["built-in"].append(run_built_in(shed))
    for position, (what, unit) in enumerate([("time", "s"), ("peak memory", "MB")]):
        medians = {
            label: report(f"{size_mb} MB, {label}: {what}", [run[position] for run in results], unit)
            for label, results in runs.items()
        }
        built_in = medians.pop("built-in")
        judge(f"Built-in {what}, over the best plain script's", built_in / min(medians.values()), under=1.1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size-mb", type=int, default=1000)
    size_mb = parser.parse_args().size_mb
    with temporary_shed() as shed:
        built_in_xgboost(shed, size_mb)
