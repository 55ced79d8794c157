"""How the time of each kind of job grows when its input is ten times as large.

Each case prepares a job of the given size, and returns the seconds from its creation to its end.
"""

import os
import time
from pathlib import Path

from built_in_xgboost import write_rows
from common import judge, peak_memory_mb, report, temporary_shed

from support import built_in_xgboost, hosting, models, processing, tuning
from support.components import python_of
from support.shed import BUCKET, archive, channel, unique

# Ten times the work may take ten times as long, and half as much again for the machine's drift.
MAX_GROWTH = 15
COPY_FILES = """
import os, shutil
shutil.copytree(os.environ["SM_CHANNEL_TRAIN"], os.environ["SM_MODEL_DIR"], dirs_exist_ok=True)
"""


def training(shed, files):
    """Training that copies {:,} files from a channel to its model"""
    folder = Path(unique()).resolve()
    folder.mkdir()
    for number in range(files):
        (folder / f"{number}.bin").write_bytes(os.urandom(4096))
    started = time.perf_counter()
    shed.run(COPY_FILES, InputDataConfig=[channel("train", f"file://{folder}")])
    return time.perf_counter() - started


def processing_outputs(shed, files):
    """Processing that writes {:,} files"""
    prefix, uri = processing.new_prefix()
    script = f"for number in $(seq {files}); do echo $number > out/$number.txt; done"
    started = time.perf_counter()
    processing.run(shed, script, outputs=[processing.s3_output("out", uri)])
    seconds = time.perf_counter() - started
    assert shed.get(f"{prefix}{files}.txt") == f"{files}\n".encode()
    return seconds


def xgboost(shed, megabytes):
    """Built-in XGBoost on {:,} MB of CSV"""
    folder = Path(unique()).resolve()
    folder.mkdir()
    write_rows(folder / "rows.csv", megabytes)
    channels = [channel("train", f"file://{folder}", ContentType="text/csv")]
    options = {"interpreter": python_of("xgboost"), "own_python": True}
    started = time.perf_counter()
    name = built_in_xgboost.submit(shed, channels, {"num_round": "10"}, options=options)
    built_in_xgboost.completed(shed, name)
    return time.perf_counter() - started


def transform(shed, objects):
    """A transform of {:,} objects"""
    model = models.create_model(shed, models.own_container(shed))
    prefix = unique()
    for number in range(objects):
        shed.put(f"{prefix}/{number}.csv", "1,2,3\n" * 100)
    data = {"S3DataType": "S3Prefix", "S3Uri": f"s3://{BUCKET}/{prefix}/"}
    started = time.perf_counter()
    name = models.submit_transform(shed, model, {}, data=data)
    assert shed.wait(name)["TransformJobStatus"] == "Completed", shed.log(name)
    return time.perf_counter() - started


def endpoint(shed, megabytes):
    """An endpoint's first answer, with a model of {:,} MB"""
    files = {"label": "one", "weights": os.urandom(megabytes * 10**6), "code/inference.py": hosting.HANDLER}
    model = hosting.create_model(shed, ModelDataUrl=shed.put(unique(), archive(files)))
    started = time.perf_counter()
    name = hosting.deploy(shed, hosting.variant(model))
    assert hosting.ask(shed, name)["label"] == "one"
    seconds = time.perf_counter() - started
    shed.client("sagemaker").delete_endpoint(EndpointName=name)
    return seconds


def tuning_trials(shed, trials):
    """Bayesian tuning with {:,} trials"""
    script = "print(f'loss={(hp[\"x\"] - 0.3) ** 2}')"
    started = time.perf_counter()
    name = tuning.start_tuning(shed, script, tuning.span("x", 0.0, 1.0), "Bayesian", trials)
    assert tuning.wait_for_tuning(shed, name)["HyperParameterTuningJobStatus"] == "Completed"
    return time.perf_counter() - started


USUAL_SIZES = {
    training: 1000,
    processing_outputs: 1000,
    xgboost: 10,
    transform: 100,
    endpoint: 20,
    tuning_trials: 20,
}


def growth(shed):
    """Each kind of job at a usual size, and at ten times that."""
    with (shed.home / "config.toml").open("a") as config:
        config.write(models.OWN_IMAGE_MAPPING + hosting.SERVING_IMAGE)
    for case, size in USUAL_SIZES.items():
        case(shed, size)  # The first run fills the caches, and is not counted.
        usual_ms = report(case.__doc__.format(size), [case(shed, size)])
        large_ms = report(case.__doc__.format(10 * size), [case(shed, 10 * size)])
        judge("The ratio", large_ms / usual_ms, under=MAX_GROWTH)
    report("The service's peak memory", [peak_memory_mb(shed.status()["pid"])], "MB")


if __name__ == "__main__":
    with temporary_shed() as shed:
        growth(shed)
