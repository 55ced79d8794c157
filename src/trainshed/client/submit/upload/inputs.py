"""Makes local data readable for a job: where it is, or as an upload if the job runs on another machine."""

import sys
from pathlib import Path

from trainshed.client.display.terminal import plain
from trainshed.client.service.connection import Connection
from trainshed.client.submit.places import local_path
from trainshed.client.submit.upload.folder_walk import BROKEN_LINK
from trainshed.client.submit.upload.source import Source
from trainshed.model.data.locations import S3Location
from trainshed.model.errors import TrainshedError


class LocalInputs:
    """The inputs of one job that are on this machine. `add` each input, and `upload` before creating the job."""

    def __init__(self, connection: Connection, folder: S3Location) -> None:
        """An input that has to be uploaded goes into `folder`, under its name."""
        self._connection = connection
        self._folder = folder
        self._runs_elsewhere = connection.runs_jobs_elsewhere
        self.paths: dict[str, Path] = {}  # By the input's name.

    @property
    def need_upload(self) -> bool:
        return self._runs_elsewhere and bool(self.paths)

    def add(self, name: str, place: str) -> str:
        """Return the URI at which the job will read an input. `place` is a local path or an S3 URI."""
        path = local_path(place)
        if path is None:
            return place
        if not path.exists():
            raise TrainshedError(
                f"Channel {name!r} names {path}, which does not exist.",
                "Give a local folder or file, or s3://BUCKET/PREFIX.",
            )
        self.paths[name] = path
        return f"{self._folder.child(name)}/" if self._runs_elsewhere else f"file://{path}"

    def upload(self) -> None:
        """Upload the inputs, unless the job can read them where they are."""
        if self._runs_elsewhere:
            for name, path in self.paths.items():
                upload_channel(self._connection, name, path, self._folder.child(name))


def upload_channel(connection: Connection, channel: str, path: Path, location: S3Location) -> None:
    """Upload a local channel's files, for a service that cannot see them."""
    data = Source()
    if path.is_dir():
        data.add_folder(path, use_gitignore=False)
    else:
        data.add_file(path.name, path)
    for entry in data.left_out:
        if entry.reason == BROKEN_LINK:
            raise TrainshedError(
                f"Channel {channel!r} holds {path / entry.name}, which is a link to nothing.",
                "Fix the link or remove it, so that the job does not train on a part of its data.",
            )
        print(plain(f"Left out of channel {channel} ({entry.reason}): {entry.name}"), file=sys.stderr)
    data.upload_files(connection, location, f"Uploading channel {channel}")
