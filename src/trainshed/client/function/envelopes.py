"""Downloads the signed envelopes in which a remote call's job has stored its outcome. `outcome.py` opens them.

A remote call runs one of the user's Python functions as a training job. Its envelope is a file among the job's output,
which holds the function's value or exception. Under torchrun or mpirun the job has several processes, called ranks.
Rank 0's file is named OUTCOME_FILE, and rank N's has "-N" after that.
"""

import gzip
import re
from collections.abc import Iterator
from typing import IO, Any, cast

from trainshed.client.service.connection import Connection, ServiceError
from trainshed.client.submit.places import s3_location
from trainshed.guest.function import OUTCOME_FILE
from trainshed.model.data.locations import S3Location
from trainshed.protocol.http.client import NETWORK_ERRORS
from trainshed.system.archives import read_members

_OUTCOME_NAME = re.compile(rf"{re.escape(OUTCOME_FILE)}(?:-\d+)?")


def fetch_envelopes(connection: Connection, description: dict[str, Any], *, all_ranks: bool) -> list[bytes]:
    """Return rank 0's envelope, or with `all_ranks` that of every rank. The list is empty if there is none.

    `description` is DescribeTrainingJob's answer for the job.
    """
    output = description["OutputDataConfig"]
    folder = s3_location(output["S3OutputPath"]).child(f"{description['TrainingJobName']}/output")
    is_archive = output["CompressionType"] != "NONE"
    read = _read_from_archive if is_archive else _read_from_objects
    try:
        return _collect(read(connection, folder, all_ranks=all_ranks))
    except (EOFError, *NETWORK_ERRORS):
        # The connection broke, as it does when the service restarts, so try once more.
        return _collect(read(connection, folder, all_ranks=all_ranks))


def _read_from_archive(connection: Connection, folder: S3Location, *, all_ranks: bool) -> Iterator[bytes]:
    """Yield the envelopes in the job's output.tar.gz."""
    with connection.open_object(folder.child("output.tar.gz")) as answer:
        for member, content in read_members(cast(IO[bytes], gzip.GzipFile(fileobj=answer))):
            name = member.name.removeprefix("./")
            is_wanted = _OUTCOME_NAME.fullmatch(name) if all_ranks else name == OUTCOME_FILE
            if content and is_wanted:  # A member such as a folder has no content.
                yield content.read()
                if not all_ranks:
                    return


def _read_from_objects(connection: Connection, folder: S3Location, *, all_ranks: bool) -> Iterator[bytes]:
    """Yield the envelopes of a job whose output is not compressed, so that each file is an object."""
    of_rank_0 = folder.child(f"data/{OUTCOME_FILE}")
    if not all_ranks:
        yield connection.get_object(of_rank_0)
        return
    for key, _ in connection.list_objects(of_rank_0):  # Its key is a prefix of the other ranks' keys.
        if _OUTCOME_NAME.fullmatch(key.rpartition("/")[2]):
            yield connection.get_object(S3Location(folder.bucket, key))


def _collect(downloads: Iterator[bytes]) -> list[bytes]:
    """Run the downloads, and return their envelopes. An object that does not exist ends the list, and is no error."""
    envelopes = []
    try:
        for envelope in downloads:
            envelopes.append(envelope)
    except ServiceError as refusal:
        if refusal.code not in ("NoSuchKey", "NoSuchBucket", "NotFound"):
            raise
    return envelopes
