"""The jobs on which built-in XGBoost is compared with AWS's container. It runs in an image's environment.

python cases.py write FOLDER       writes each case's channels, and prints the cases
python cases.py predict FOLDER     prints the predictions of each FOLDER/CASE/model/xgboost-model
"""

import json
import pickle
import random
import struct
import sys
from pathlib import Path

import numpy
import pandas
import xgboost

WIDTH = 6
CSV, PARQUET, PROTOBUF = "text/csv", "application/x-parquet", "application/x-recordio-protobuf"
SAMPLED = {"subsample": "0.7", "colsample_bytree": "0.8", "seed": "7"}
BINARY = {"objective": "binary:logistic"}
CLASSES = {"objective": "multi:softprob", "num_class": "3"}
# By name: the form of the files, the content type, and the hyperparameters.
CASES = {
    "csv": ("csv", CSV, {"objective": "reg:linear", **SAMPLED}),
    "csv-exponents": ("exponents", CSV, {"objective": "reg:squarederror", "tree_method": "hist"}),
    "csv-weights": (
        "weights",
        CSV,
        {**BINARY, "csv_weights": "1", "eval_metric": "auc,rmse", "tree_method": "hist", "max_bin": "32"},
    ),
    "libsvm": ("libsvm", None, {**CLASSES, **SAMPLED, "eval_metric": "mlogloss,accuracy,f1"}),
    "libsvm-binary": ("libsvm", "text/libsvm", {**BINARY, **SAMPLED, "booster": "gbtree"}),
    "parquet": ("parquet", PARQUET, {"objective": "count:poisson", "booster": "dart", "rate_drop": "0.2"}),
    "protobuf": ("dense", PROTOBUF, {**BINARY, "_tuning_objective_metric": "validation:logloss"}),
    "protobuf-sparse": ("sparse", PROTOBUF, {"objective": "reg:squarederror", "tree_method": "approx"}),
    "early-stopping": (
        "csv",
        CSV,
        {**BINARY, "num_round": "60", "eta": "0.9", "eval_metric": "logloss", "early_stopping_rounds": "3"},
    ),
}


def features(seed, count):
    """Return rows with few distinct values, so that many lie exactly on a split."""
    chance = random.Random(seed)
    return [[round(1 + 3 * chance.random(), 2) for _ in range(WIDTH)] for _ in range(count)]


def labelled_rows(objective, seed, count):
    chance = random.Random(-seed - 100)
    for row in features(seed, count):
        score = row[0] * row[1] + 2 * row[2] + 4 * chance.random()
        if objective.startswith("binary:"):
            yield int(score > 13), row
        elif objective.startswith("multi:"):
            yield min(int(score // 6), 3) % 3, row
        else:
            yield round(score, 2), row


def sized(field, content):
    """Return a protobuf field. All of them here are under 128 bytes."""
    return bytes([field << 3 | 2, len(content)]) + content


def record(label, values, columns=None):
    tensor = sized(1, struct.pack(f"<{len(values)}f", *values))
    if columns is not None:
        tensor += sized(2, bytes(columns)) + sized(3, bytes([WIDTH]))
    message = b""
    for field, content in ((1, tensor), (2, sized(1, struct.pack("<f", label)))):
        message += sized(field, sized(1, b"values") + sized(2, sized(2, content)))
    return struct.pack("<II", 0xCED7230A, len(message)) + message + bytes(-len(message) % 4)


def encode(form, label, row):
    kept = [column for column, value in enumerate(row) if value > 1.4 or column == WIDTH - 1]
    if form == "dense":
        return record(label, row)
    if form == "sparse":
        return record(label, [row[column] for column in kept], kept)
    if form == "libsvm":
        line = " ".join([str(label), *(f"{column}:{row[column]}" for column in kept)])
    elif form == "exponents":
        line = ",".join(f"{value:.18e}" for value in [label, *row])
    elif form == "weights":
        line = ",".join(map(str, [label, row[3], *row]))
    else:
        line = ",".join(map(str, [label, *row]))
    return f"{line}\n".encode()


def write(folder):
    """Return each case's content type and hyperparameters."""
    cases = {}
    for name, (form, content_type, hyperparameters) in CASES.items():
        for seed, (channel, count) in enumerate([("train", 400), ("validation", 100)]):
            rows = list(labelled_rows(hyperparameters["objective"], seed, count))
            # One file, since the container reads several in an order that changes from run to run.
            path = Path(folder, name, channel, f"{channel}-rows")
            path.parent.mkdir(parents=True)
            if form == "parquet":
                frame = pandas.DataFrame([[label, *row] for label, row in rows], columns=list("yabcdef"))
                # Sorted, it has an index to store. The oldest images read only the format's first version.
                frame.sort_values("f", kind="mergesort").to_parquet(
                    path, version="1.0", data_page_version="1.0"
                )
            else:
                path.write_bytes(b"".join(encode(form, label, row) for label, row in rows))
        cases[name] = {"content_type": content_type, "hyperparameters": {"num_round": "8", **hyperparameters}}
    return cases


def predict(folder):
    """Return each model's format, and its predictions: the first few, and the sum of the squares of all."""
    results = {}
    for path in sorted(Path(folder).glob("*/model/xgboost-model")):
        content = path.read_bytes()
        is_pickle = content.startswith(b"\x80") and b"xgboost.core" in content[:64]
        booster = pickle.loads(content) if is_pickle else xgboost.Booster(model_file=str(path))
        limit = {"ntree_limit": booster.best_ntree_limit} if is_pickle else {}
        rows = xgboost.DMatrix(numpy.array(features(0, 400) + features(2, 100)))
        predictions = booster.predict(rows, **limit).ravel().astype(float)
        results[path.parent.parent.name] = {
            "is_pickle": is_pickle,
            "trees": len(booster.get_dump()),
            "predictions": [float(f"{value:.9g}") for value in [*predictions[:3], (predictions**2).sum()]],
        }
    return results


if __name__ == "__main__":
    print(json.dumps({"write": write, "predict": predict}[sys.argv[1]](sys.argv[2])))
