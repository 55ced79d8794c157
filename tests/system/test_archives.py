"""Archives that are bombs, or that lead out of their folder: as a job's code, as a channel and as a model."""

import gzip
import io
import json
import os
import tarfile
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from support.shed import channel, unique
from trainshed.agent.inputs import archives, code
from trainshed.client.jobs import unpack
from trainshed.client.submit.upload import source
from trainshed.model.data.locations import S3Location
from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.system.workspace import Workspace

END = bytes(1024)


def entry(name, content=b"", *, size=None, form=tarfile.GNU_FORMAT, **fields):
    member = tarfile.TarInfo(name)
    member.size = len(content) if size is None else size
    for field, value in fields.items():
        setattr(member, field, value)
    return member.tobuf(form) + content + bytes(-len(content) % 512)


def link(name, target, kind=tarfile.SYMTYPE):
    return entry(name, type=kind, linkname=str(target))


def sparse(name, size):
    headers = {"GNU.sparse.map": "0,0", "GNU.sparse.size": str(size)}
    return entry(name, form=tarfile.PAX_FORMAT, pax_headers=headers)


def packed(*entries):
    return gzip.compress(b"".join([*entries, END]), 1)


def with_code(shed, *entries):
    return {"sagemaker_submit_directory": shed.put(unique(), packed(*entries))}


MALFORMED = {
    "long header": ([entry("a", bytes(1 << 20), type=tarfile.GNUTYPE_LONGNAME), entry("b")], "over 64 KiB"),
    "chain of headers": ([entry("a", b"b", type=tarfile.GNUTYPE_LONGNAME)] * 5000, "over 64 KiB"),
    "endless record": ([entry("a", b"9" * 30 + b" a=b\n", type=tarfile.XHDTYPE), entry("b")], "archive: "),
    "negative size": ([entry("a"), entry("b", size=-1024)], "archive: "),
    "damaged header": ([entry("a"), b"x" + entry("b")[1:], entry("c")], "archive: bad checksum"),
}


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([entry("zeros", size=1 << 40)], "unpacks to over 2,048 MiB"),
        ([sparse("holes", 1 << 40)], "unpacks to over 2,048 MiB"),
        ([entry("a/" * 1500 + "b")], "more than 200 deep"),
        ([link("a", "/etc/hostname", tarfile.LNKTYPE)], "outside the code folder"),
        *MALFORMED.values(),
    ],
    ids=["size", "sparse", "depth", "hard link", *MALFORMED],
)
def test_code_past_a_limit_fails_its_job(shed, entries, words):
    reason = shed.failure(HyperParameters=with_code(shed, *entries))

    assert reason.startswith("ClientError: ")
    assert words in reason


def test_code_writes_nothing_through_a_link(shed, tmp_path):
    shed.failure(HyperParameters=with_code(shed, link("out", tmp_path), entry("out/file", b"x")))

    assert os.listdir(tmp_path) == []


def test_links_in_code_work_unless_they_lead_to_what_the_job_may_not_see(shed, tmp_path):
    (tmp_path / "private").touch()
    script = b"import os; print(*sorted(os.listdir())); print(open('soft').read(), open('hard').read())"
    entries = [
        *(entry("train.py", script), entry("d/" * 60 + "file", b"x", form=tarfile.PAX_FORMAT)),
        *(link("soft", "d/" * 60 + "file"), link("hard", "d/" * 60 + "file", tarfile.LNKTYPE)),
        *(link("data", "/opt/ml/input/data/train"), link("shell", "/bin/sh")),
        *(link("key", shed.home / "credentials.json"), link("up", "../../../../../credentials.json")),
        *(link("environ", "/proc/self/environ"), link("private", tmp_path / "private")),
    ]

    name = shed.run(HyperParameters=with_code(shed, *entries))

    assert shed.printed(name) == ["d data hard shell soft train.py", "x x"]


@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [("MAX_SOURCE_ENTRIES", 30, "over 30 files"), ("_SPARE_BYTES", 0, "unpacks to over")],
)
def test_second_names_count_as_entries_and_for_their_size(tmp_path, monkeypatch, limit, value, words):
    monkeypatch.setattr(archives, limit, value)
    workspace = Workspace(tmp_path / "jobs/job/1")
    (workspace.ml / "code").mkdir(parents=True)
    copies = [link(str(number), "a", tarfile.LNKTYPE) for number in range(400)]
    (tmp_path / "code.tar.gz").write_bytes(packed(entry("a", os.urandom(20_000)), *copies))

    with pytest.raises(AttemptFailed, match=words):
        code.fetch_code(str(tmp_path / "code.tar.gz"), workspace, None)


@pytest.mark.parametrize(("limit", "unpacked"), [(39, 3), (40, 40)])
def test_a_long_archive_is_counted_before_it_is_unpacked(tmp_path, monkeypatch, limit, unpacked):
    monkeypatch.setattr(archives, "MAX_SOURCE_ENTRIES", limit)
    monkeypatch.setattr(archives, "_COUNT_AHEAD_AT", 3)
    workspace = Workspace(tmp_path / "jobs/job/1")
    (workspace.ml / "code").mkdir(parents=True)
    files = [entry(f"{number}{'é' * 3 * number}", bytes(64 * number)) for number in range(40)]
    (tmp_path / "code.tar.gz").write_bytes(packed(*files))

    with pytest.raises(AttemptFailed, match="over 39 files") if limit == 39 else nullcontext():
        code.fetch_code(str(tmp_path / "code.tar.gz"), workspace, None)

    assert len(os.listdir(workspace.ml / "code")) == unpacked


def test_source_that_is_too_large_is_refused_before_it_is_packed(tmp_path):
    with (tmp_path / "weights").open("wb") as sparse:
        sparse.truncate(7 * 10**9)
    files = source.Source()
    files.add_folder(tmp_path)

    with pytest.raises(TrainshedError, match=r"the limit is 5 GiB\. Its largest file is weights"):
        files.upload(SimpleNamespace(), S3Location("bucket", "key"))


def test_a_gzip_channel_streams_whatever_it_unpacks_to(shed):
    uri = shed.put(f"{unique()}/zeros.gz", gzip.compress(bytes(32 << 20)) * 64)
    pipe = {"InputMode": "Pipe", "CompressionType": "Gzip"}
    script = "print(open('/opt/ml/input/data/train_0', 'rb').read(3))"

    name = shed.run(script, InputDataConfig=[channel("train", uri, **pipe)])

    assert shed.printed(name) == [r"b'\x00\x00\x00'"]


def job_with_model(shed, archive):
    """Return a completed job whose model was put in place while it ran, as the job's own key could."""
    name = shed.hold()
    shed.put(f"{name}/output/model.tar.gz", archive)
    shed.release(name)
    shed.wait(name)
    return name


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([entry("a", b"1"), entry("zeros", size=1 << 60)], "the disk has no room"),
        ([sparse("holes", 1 << 60)], "the disk has no room"),
        *MALFORMED.values(),
    ],
    ids=["size", "sparse", *MALFORMED],
)
def test_get_refuses_a_bomb_and_keeps_nothing(shed, tmp_path, entries, words):
    job = job_with_model(shed, packed(*entries))

    done = shed.cli("get", job, tmp_path)

    assert (done.returncode, os.listdir(tmp_path)) == (2, [])
    assert words in done.stderr
    assert "Traceback" not in done.stderr


def test_get_takes_a_model_that_shrinks_a_thousandfold_and_skips_what_leads_out(shed, tmp_path):
    zeros = entry("zeros", bytes(40 << 20))
    strays = [entry("../up", b"x"), link("out", tmp_path), link("key", "/etc/hostname", tarfile.LNKTYPE)]
    job = job_with_model(shed, packed(zeros, *strays))

    (part,) = json.loads(shed.cli("get", job, tmp_path, "--json").stdout)

    assert (part["size_bytes"], len(part["skipped"])) == (40 << 20, 3)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model", "zeros"]


def test_get_counts_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(unpack, "MAX_ENTRIES", 3)

    with pytest.raises(TrainshedError, match="over 3 entries"):
        unpack.Unpacker(tmp_path).add_archive(io.BytesIO(entry("a") * 4 + END))
