import io
import os
import tarfile
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.client.jobs.unpack import Unpacker

FILE, FOLDER, LINK, HARD_LINK = tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE


def unpack(folder, members):
    """Each member is (type, name, content or target)."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for kind, name, text in members:
            member = tarfile.TarInfo(name)
            member.type, member.mode = kind, 0o4755
            member.size, member.linkname = (len(text), "") if kind == FILE else (0, text)
            archive.addfile(member, io.BytesIO(text.encode()))
    packed.seek(0)
    folder.mkdir()
    unpacker = Unpacker(folder)
    unpacker.add_archive(packed)
    unpacker.finish()
    return unpacker


def test_files_folders_and_inner_links_arrive(tmp_path):
    members = [
        (FOLDER, ".", ""),
        (LINK, "best", "runs/3/weights"),
        (FILE, "./runs/3/weights", "w"),
        (HARD_LINK, "copy", "runs/3/weights"),
        (FOLDER, "empty", ""),
    ]

    unpacker = unpack(tmp_path / "out", members)

    assert [(tmp_path / "out" / name).read_text() for name in ("best", "copy")] == ["w", "w"]
    assert (tmp_path / "out/empty").is_dir()
    assert (tmp_path / "out/copy").stat().st_mode & 0o7100 == 0o100
    assert unpacker.skipped == []


def test_what_leads_outside_is_skipped_and_named(tmp_path):
    members = [
        (FILE, "../up", "x"),
        (FILE, str(tmp_path / "absolute"), "x"),
        (LINK, "parent", ".."),
        (tarfile.FIFOTYPE, "pipe", ""),
        (FILE, "good", "x"),
    ]

    unpacker = unpack(tmp_path / "out", members)

    assert sorted(path.name for path in tmp_path.rglob("*")) == ["good", "out"]
    assert len(unpacker.skipped) == 4


NAMES = st.lists(st.sampled_from(["a", "b", "..", ".", "outside"]), min_size=1, max_size=3).map("/".join)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from([FILE, FOLDER, LINK, LINK, HARD_LINK]), NAMES, NAMES), max_size=6))
def test_no_archive_touches_or_points_at_anything_outside(members):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        (root / "outside").write_text("untouched")

        unpack(root / "out", members)

        assert sorted(os.listdir(root)) == ["out", "outside"]
        assert ((root / "outside").read_text(), (root / "outside").stat().st_nlink) == ("untouched", 1)
        assert all(path.resolve().is_relative_to(root / "out") for path in (root / "out").rglob("*"))
