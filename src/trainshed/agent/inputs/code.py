"""Fetches a job's code into /opt/ml/code, from an archive, a folder or a single file."""

import os
import shutil
import tarfile
from pathlib import Path

from trainshed.agent.inputs.archives import unpack
from trainshed.agent.inputs.local_inputs import copy_folder
from trainshed.agent.transfer.base import Transfer
from trainshed.model.data.locations import S3Location, parse_location
from trainshed.model.errors import NotFound
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.system.workspace import Workspace


def fetch_code(source: str, workspace: Workspace, transfer: Transfer, *, what: str = "The job's code") -> str:
    """Put the code in /opt/ml/code. Return its ETag if it came from S3, and otherwise an empty text.

    `what` names the code in errors.
    """
    code = workspace.ml / "code"
    if source.startswith("s3://"):
        location = parse_location(source)
        assert isinstance(location, S3Location)
        archive = workspace.scratch / "source.tar.gz"
        etag = _download(location, archive, transfer, what)
        unpack(archive, code, workspace, source, what=what)
        return etag
    if source.startswith("/opt/ml/"):
        # This is a path as the job sees it. The agent sees /opt/ml at `workspace.ml`.
        path = workspace.ml / os.path.normpath(source).removeprefix("/opt/ml/")
    else:
        path = Path(source.removeprefix("file://"))
    if not path.is_absolute() or not path.exists():
        raise AttemptFailed(f"{what}, {source}, does not exist.", "Check sagemaker_submit_directory.")
    if path.is_dir():
        if path != code:
            copy_folder(path, code, home=workspace.home)
    elif path.name.endswith((".tar.gz", ".tgz")) or tarfile.is_tarfile(path):
        unpack(path, code, workspace, source, what=what)
    else:
        shutil.copy(path, code)
    return ""


def _download(location: S3Location, archive: Path, transfer: Transfer, what: str) -> str:
    try:
        stored = next(transfer.list(location), None)
    except NotFound as error:
        raise AttemptFailed(f"{what}, {location}, is missing. {error.message}", "Upload it.") from None
    if stored is None or stored.name != location.key:
        hint = "It must name one tar.gz archive, not a folder." if stored else "Upload it, or fix the URI."
        raise AttemptFailed(f"{what}, {location}, does not exist.", hint)
    transfer.fetch(stored, archive, may_share=True)  # The archive is only read, so a hard link will do.
    return stored.etag
