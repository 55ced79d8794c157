"""Rewrites the rows of format 2 for format 3, in which jobs have kinds.

It works on plain JSON and not on the model's classes, so that it gives the same result after they change.
"""

import json
import sqlite3


def rewrite_rows(connection: sqlite3.Connection) -> None:
    for (job_id,) in connection.execute("SELECT id FROM jobs").fetchall():
        _rewrite_job(connection, job_id)


def _rewrite_job(connection: sqlite3.Connection, job_id: str) -> None:
    row = connection.execute("SELECT record, request FROM jobs WHERE id = ?", (job_id,)).fetchone()
    job, request = json.loads(row["record"]), json.loads(row["request"])
    spec = job["spec"]
    spec["kind"] = "training"
    spec["variables"] = spec.pop("environment")
    spec["output_path"] = spec.pop("output")
    spec["kms_key_id"] = request.get("OutputDataConfig", {}).get("KmsKeyId", "")
    spec["outputs"] = []
    if tensorboard := spec.pop("tensorboard", None):
        spec["outputs"].append({"name": "TensorBoard", **tensorboard, "continuous": True})
    for channel in spec["channels"]:
        channel["local_path"] = None
    record = json.dumps(job, separators=(",", ":")).encode()
    connection.execute("UPDATE jobs SET record = ? WHERE id = ?", (record, job_id))
