"""Rewrites the rows of format 2 for format 3, in which jobs have kinds and tuning jobs are resources.

It works on plain JSON and not on the model's classes, so that it gives the same result after they change.
"""

import json
import sqlite3
from typing import Any


def rewrite_rows(connection: sqlite3.Connection) -> None:
    """Rewrite each job's record, and move tuning jobs into `resources` and their trials into `children`."""
    for (job_id,) in connection.execute("SELECT id FROM jobs").fetchall():
        _rewrite_job(connection, job_id)
    for (name,) in connection.execute("SELECT name FROM tunings").fetchall():
        _copy_tuning(connection, name)
    connection.execute("INSERT INTO children SELECT 'tuning', tuning, number, job_id, record FROM trials")
    connection.execute("DROP TABLE trials")
    connection.execute("DROP TABLE tunings")


def _rewrite_job(connection: sqlite3.Connection, job_id: str) -> None:
    row = connection.execute("SELECT record, request FROM jobs WHERE id = ?", (job_id,)).fetchone()
    job = json.loads(row["record"])
    request = json.loads(row["request"])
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
    connection.execute(
        "UPDATE jobs SET record = ?, submitted_by = ? WHERE id = ?", (record, spec["submitted_by"], job_id)
    )


def _copy_tuning(connection: sqlite3.Connection, name: str) -> None:
    """Copy a tuning job's row into `resources`.

    `parents`, the data from the earlier tuning jobs that this one learns from, goes into the column `attachment`.
    """
    row = connection.execute("SELECT record FROM tunings WHERE name = ?", (name,)).fetchone()
    tuning = json.loads(row["record"])
    spec = tuning["spec"]
    # The values are in the order of the columns in sql/format-3/kinds.sql. `NOT ended` is `needs_controller`.
    connection.execute(
        "INSERT INTO resources SELECT 'tuning', name, ?, ?, ?, ?, ?, NOT ended, token, tags, record, request,"
        " parents FROM tunings WHERE name = ?",
        (
            spec["key_id"],
            spec["submitted_by"],
            tuning["created_at"],
            tuning["modified_at"],
            _status(tuning),
            name,
        ),
    )


def _status(tuning: dict[str, Any]) -> str:
    """Return a tuning job's status, which format 2 did not store as a column."""
    outcome = tuning["outcome"]
    if tuning["ended_at"] is not None:
        return str(outcome["status"])
    if outcome and outcome["status"] == "stopped":
        return "stopping"
    return "in_progress"
