"""Rewrites the rows of format 1 for format 2, after the files in sql/format-2/ have changed the tables.

Format 2 differs in these ways:

- A job has an id, which for an old job is its name.
- Jobs and tuning jobs record the id of the key that submitted them, where format 1 had only its name.
- A job records where its results go.
- A record stores every field. Format 1 left out those at their defaults, which format_1_defaults.json lists.

It works on plain JSON and not on the model's classes, so that it gives the same result after they change.
"""

import json
import sqlite3
from functools import cache
from importlib.resources import files
from typing import Any

Document = dict[str, Any]

_RESULTS_BUCKET = "trainshed-results"


def rewrite_rows(connection: sqlite3.Connection) -> None:
    """Give ids to people's keys, and then rewrite the jobs, the jobs' own keys and the tuning jobs."""
    connection.execute("UPDATE access_keys SET key_id = 'owner' WHERE kind = 'owner'")
    connection.execute("UPDATE access_keys SET key_id = access_key_id WHERE kind IN ('member', 'read-only')")
    # Oldest first, so that a job which submitted another has its key before that one needs it.
    for (job_id,) in connection.execute("SELECT id FROM jobs ORDER BY created_at").fetchall():
        _rewrite_job(connection, job_id)
    # A job's own key is named after the job, and gets the id of the key that submitted the job.
    connection.execute(
        "UPDATE access_keys SET key_id = coalesce((SELECT key_id FROM jobs WHERE id = access_keys.name), '')"
        " WHERE kind = 'job'"
    )
    _rewrite_tunings(connection)


def _rewrite_job(connection: sqlite3.Connection, job_id: str) -> None:
    row = connection.execute("SELECT record, pool_use FROM jobs WHERE id = ?", (job_id,)).fetchone()
    job = _with_defaults(json.loads(row["record"]), "Job")
    spec = job["spec"]
    job["id"] = job_id
    spec["key_id"] = _key_id(connection, spec["submitted_by"], job["created_at"])
    spec["shell"] = spec["options"].pop("shell")
    job["results"] = _results_location(spec)
    job["shares_results"] = True  # In format 1, other jobs could write to the same location.
    is_waiting_to_start = job["status"] == "in_progress" and not job["attempts"]
    if job["results"]["type"] == "local" and is_waiting_to_start:
        # It has written nothing yet, so it can still have a folder to itself.
        job["results"] = {"type": "s3", "bucket": _RESULTS_BUCKET, "key": job_id}
        job["shares_results"] = False
        connection.execute(
            "INSERT OR IGNORE INTO buckets (name, created_at, region) VALUES (?, ?, '')",
            (_RESULTS_BUCKET, job["created_at"]),
        )
    if not spec["shell"]:  # The idle job that `trainshed shell` enters uploads nothing.
        _add_folder(connection, job_id, "results", job["results"])
        if spec["checkpoints"]:
            _add_folder(connection, job_id, "checkpoints", spec["checkpoints"]["location"])
    pool_use = row["pool_use"]
    if pool_use:
        pool_use = _encode(_with_defaults(json.loads(pool_use), "PoolUse"))
    connection.execute(
        "UPDATE jobs SET key_id = ?, record = ?, pool_use = ? WHERE id = ?",
        (spec["key_id"], _encode(job), pool_use, job_id),
    )


def _results_location(spec: Document) -> Document:
    output: Document = spec["output"]
    if output["type"] == "local":
        return output
    return {**output, "key": f"{_as_prefix(output['key'])}{spec['name']}/output"}


def _add_folder(connection: sqlite3.Connection, job_id: str, role: str, location: Document) -> None:
    if location["type"] == "local":
        uri = f"file://{location['path'].rstrip('/')}/"
    else:
        uri = f"s3://{location['bucket']}/{_as_prefix(location['key'])}"
    connection.execute("INSERT INTO job_folders VALUES (?, ?, ?)", (job_id, role, uri))


def _as_prefix(key: str) -> str:
    return f"{key.rstrip('/')}/" if key.strip("/") else ""


def _rewrite_tunings(connection: sqlite3.Connection) -> None:
    for name, record, parents_record in connection.execute(
        "SELECT name, record, parents FROM tunings"
    ).fetchall():
        tuning = _with_defaults(json.loads(record), "Tuning")
        parents = [_with_defaults(parent, "Parent") for parent in json.loads(parents_record)]
        for spec in (tuning["spec"], *(parent["spec"] for parent in parents)):
            spec["key_id"] = _key_id(connection, spec["submitted_by"], tuning["created_at"])
            del spec["options"]["shell"]
        for parent in parents:
            for trial in parent["trials"]:
                trial["job_id"] = trial["name"]
        connection.execute(
            "UPDATE tunings SET record = ?, parents = ? WHERE name = ?",
            (_encode(tuning), _encode(parents), name),
        )
    for job_id, record in connection.execute("SELECT job_id, record FROM trials").fetchall():
        trial = {**_with_defaults(json.loads(record), "Trial"), "job_id": job_id}
        connection.execute("UPDATE trials SET record = ? WHERE job_id = ?", (_encode(trial), job_id))


def _key_id(connection: sqlite3.Connection, submitted_by: str, submitted_at: float) -> str:
    """Return the id of the key that had this name at that time, or "revoked-NAME" if that key is gone.

    `submitted_by` is "owner", a key's name, or "job:NAME". A key that was given the name later does not count, since
    it may be somebody else's.
    """
    if submitted_by == "owner":
        return "owner"
    if submitted_by.startswith("job:"):
        query = "SELECT key_id FROM jobs WHERE id = ? AND created_at <= ?"
    else:
        query = "SELECT key_id FROM access_keys WHERE kind != 'job' AND name = ? AND created_at <= ?"
    name = submitted_by.removeprefix("job:")
    row = connection.execute(query, (name, submitted_at)).fetchone()
    return str(row[0]) if row and row[0] else f"revoked-{name}"


def _with_defaults(record: Document, type_name: str) -> Document:
    """Return the record with the fields that format 1 left out, at every depth."""
    shape = _format_1_shapes()[type_name]
    if "tag" in shape and record.get("type") != shape["tag"]:
        return record  # Another member of the union, which had no defaults.
    filled = {**shape.get("defaults", {}), **record}
    for field, member_type in shape.get("members", {}).items():
        value = filled[field]
        if isinstance(value, list):
            filled[field] = [_with_defaults(item, member_type) for item in value]
        elif field in shape.get("by_name", ()):
            filled[field] = {name: _with_defaults(item, member_type) for name, item in value.items()}
        elif value is not None:
            filled[field] = _with_defaults(value, member_type)
    return filled


@cache
def _format_1_shapes() -> dict[str, Document]:
    """Return the shape of each type of record, by the type's name.

    A shape has its `defaults`, and in `members` the types of the fields that hold records. `by_name` lists those of
    them that are dictionaries of records. `tag` is the "type" that marks it within a union.
    """
    shapes: dict[str, Document] = json.loads((files(__package__) / "format_1_defaults.json").read_bytes())
    return shapes


def _encode(record: object) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode()
