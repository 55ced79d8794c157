"""Uploading a step's edited code again keeps all else that its archive had."""

import io
import tarfile
import time

import pytest

from support.shed import BUCKET, unique
from trainshed.client.submit.rerun.edited_steps import find_edits, upload_edits
from trainshed.model.data.locations import S3Location
from trainshed.model.errors import TrainshedError


def edit_and_upload(shed, tmp_path, link_target):
    """Return the files of the new archive, for code that has a link named `link`."""
    code = tmp_path / "code"
    (code / "configs").mkdir(parents=True)
    (code / "train.py").write_text("old")
    (code / "configs/base.yaml").write_text("depth: 3")
    (code / "link").symlink_to(link_target)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(code, ".")
    uri = shed.put(f"{unique()}/sourcedir.tar.gz", packed.getvalue())
    (code / "train.py").write_text("new")
    (tmp_path / "scratch").mkdir()

    edits = find_edits(
        shed.connection, uri, tmp_path / "scratch", source_dir=code, root=tmp_path, since=time.time()
    )
    new_uri = upload_edits(shed.connection, edits, S3Location(BUCKET, unique()))

    with tarfile.open(fileobj=io.BytesIO(shed.get(new_uri.removeprefix(f"s3://{BUCKET}/")))) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive if not member.isdir()}


def test_a_link_to_a_file_keeps_its_content(shed, tmp_path):
    files = edit_and_upload(shed, tmp_path, "configs/base.yaml")

    assert files == {"train.py": b"new", "configs/base.yaml": b"depth: 3", "link": b"depth: 3"}


@pytest.mark.parametrize("target", ["configs", "/opt/ml/input"])
def test_any_other_link_is_refused_by_name(shed, tmp_path, target):
    with pytest.raises(TrainshedError, match=r"link \(a link to"):
        edit_and_upload(shed, tmp_path, target)
