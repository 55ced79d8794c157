"""Feeds damaged input to the parsers that we wrote, for a bounded time.

    python benchmarks/fuzz.py [--seconds 60] [--seed N] [TARGET...]

A target may refuse its input with a TrainshedError. Any other exception, a broken promise, or a case that
takes over two seconds is a finding, which is printed with the command that repeats it.
"""

import argparse
import asyncio
import gzip
import io
import json
import os
import random
import resource
import signal
import sys
import tarfile
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from botocore.auth import HmacV1QueryAuth, S3SigV4Auth, S3SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.s3 import signed_chunks
from trainshed.agent.inputs.code import fetch_code
from trainshed.client.display.terminal import plain, safe_log
from trainshed.client.jobs.artifacts import DAMAGED_ARCHIVE_ERRORS
from trainshed.client.jobs.unpack import Unpacker
from trainshed.model.data.locations import S3Location
from trainshed.model.data.manifest import parse_augmented_manifest, parse_manifest
from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.events import Noticed, Printed, Published, Sampled, SpoolEntry
from trainshed.model.jobs.spool import decode_entries, encode_entry
from trainshed.model.settings.config_file import parse_config
from trainshed.protocol.log_text import MAX_MESSAGE_BYTES, log_events, parse_filter
from trainshed.protocol.signatures import verify as sigv4
from trainshed.protocol.signatures.sign import UNSIGNED_PAYLOAD
from trainshed.protocol.validation.user_regex import compile_user_regex, required_text
from trainshed.service.metrics.defined import MetricExtractor
from trainshed.system.workspace import Workspace
from trainshed.wire.http import xml
from trainshed.wire.s3.bodies.chunked import ChunkDecoder

CASE_LIMIT_S = 2
MEMORY_LIMIT_BYTES = 2 << 30
TOKENS = [
    *(bytes([code]) for code in b"\0\t\n\r \"#%&'()*+,-./019:;<=>?[\\]^{|}\x1b\x7f\x80\xff"),
    *(b"\r\n", b"-1", b"1e999", b"nan", b"9" * 30, b"null", b"\\ud800", b"\\u0000", b"..", b"%ff", b"{999}"),
    *(text.encode(errors="surrogatepass") for text in "é\x85\x9b\u0663\u00b2\u2028\ufeff\ud800\U0001f600"),
]
REGEX_PARTS = [
    *"a()|+*?# \n",
    *("()", "(a)", "{999}", "{9", "999}", "(?x)", "(?i)", "(?fi)", "(?V1)", "(?#c)", "(?R)", r"[\0-\uffff]"),
]
TARGETS = {}


def target(function):
    TARGETS[function.__name__] = function
    return function


def damage(dice, data):
    """A few cuts, insertions, copies and long repeats."""
    for _ in range(dice.choice((1, 1, 1, 2, 3, 8))):
        start, other = dice.randint(0, len(data)), dice.randint(0, len(data))
        piece = dice.choice(
            (dice.choice(TOKENS), dice.choice(TOKENS), data[other : other + dice.randint(1, 24)])
        )
        times = dice.choices((0, 1, 2, 300, 5000), (20, 70, 5, 4, 1))[0]
        data = data[:start] + piece * times + data[start + dice.choice((0, 0, 1, 1, 2, 8, 64)) :]
    return data


def damage_text(dice, text):
    """Bytes that are not UTF-8 arrive as they do from aiohttp."""
    return damage(dice, text.encode(errors="surrogateescape")).decode(errors="surrogateescape")


def unicode_only(text):
    return text.encode(errors="replace").decode()


@target
def signatures(dice):
    key = Credentials("KEY", "secret")
    signer = dice.choice(
        (S3SigV4Auth(key, "s3", "eu-west-1"), S3SigV4QueryAuth(key, "s3", "eu-west-1"), HmacV1QueryAuth(key))
    )
    request = AWSRequest("PUT", "http://host/bucket/a%20key?uploadId=1", headers={"x-amz-meta-m": "v"})
    signer.payload = lambda _request: UNSIGNED_PAYLOAD
    signer.add_auth(request)
    url = urlsplit(request.url)
    path, query = url.path, dict(parse_qsl(url.query))
    headers = {"host": "host", **{name.lower(): value for name, value in request.headers.items()}}
    where = dice.choice(("path", "query", "query", "headers", "headers"))
    if where == "path":
        path = damage_text(dice, path)
    else:
        fields = query if where == "query" else headers
        name = dice.choice(sorted(fields))
        value = damage_text(dice, fields.pop(name))
        name = unicode_only(damage_text(dice, name)) if dice.random() < 0.2 else name
        fields[name] = unicode_only(value) if fields is query else value
    message = sigv4.Message("PUT", path, list(query.items()), headers)
    if claim := sigv4.read_claim(message):
        sigv4.check_time(claim, now=time.time())
        sigv4.verify(message, claim, "secret", UNSIGNED_PAYLOAD)
        assert (parse_qsl(f"p={path}"), query.get("uploadId")) == ([("p", "/bucket/a key")], "1")


@target
def chunks(dice):
    scope, timestamp, seed = "20240101/us-east-1/s3/aws4_request", "20240101T000000Z", "0" * 64
    claim = sigv4.SignatureFields(
        access_key_id="K", signature=seed, service="s3", scope=scope, timestamp=timestamp
    )
    contents = [dice.randbytes(dice.randint(1, 40)) for _ in range(dice.randint(0, 3))]
    framed = signed_chunks(contents, b"name:value", secret="s", timestamp=timestamp, scope=scope, seed=seed)
    framed, is_signed = damage(dice, framed), dice.random() < 0.5

    def decode(step):
        decoder = ChunkDecoder(sigv4.ChunkSignatures(claim, "s") if is_signed else None)
        with suppress(TrainshedError):
            content = b"".join(decoder.feed(framed[at : at + step]) for at in range(0, len(framed), step))
            return content, decoder.finish()

    whole = decode(len(framed) + 1)
    assert whole == decode(dice.randint(1, 50))
    if whole is None:
        raise TrainshedError("Rejected.")
    assert not is_signed or whole in [(b"".join(contents), each) for each in ({}, {"name": "value"})]


@target
def manifests(dice):
    encoding = dice.choice(("utf-8", "utf-8", "utf-8-sig", "utf-16"))
    if dice.random() < 0.5:
        text = '[{"prefix": "s3://bucket/folder/"},\n"one.csv", "é/two.csv"]'
        prefix, keys = parse_manifest(damage(dice, text.encode(encoding)))
        assert all(key.startswith(prefix.key) and len(key.encode()) <= 1024 for key in keys)
    else:
        text = '{"a-ref": "s3://bucket/key", "b": {"c": [1.5, "é", [[2]]]}}\n' * 2
        file = io.BytesIO(damage(dice, text.encode(encoding)))
        for location, value in parse_augmented_manifest(file, ["a-ref", "b"]):
            assert location.bucket
            assert len(location.key.encode()) <= 1024
            value.decode()


@target
def logs(dice):
    output = b'Epoch 1/3 step=4 loss=0.5 val acc: 9e-1\r\x1b[1m50%|#|\x1b]0;t\x07\n{"epoch": 2, "a": {"loss": 1}}\n'
    output = damage(dice, output) + b"\n"
    events = log_events(output, 0)
    assert [at for at, _ in events] == sorted({at for at, _ in events})
    assert all(min(text) >= " " and len(text.encode()) <= MAX_MESSAGE_BYTES for _, text in events)
    points = asyncio.run(MetricExtractor(()).extract(1.0, output))
    json.dumps([point.value for point in points], allow_nan=False)
    text = output.decode(errors="surrogateescape")
    assert not set(plain(text).encode().decode()) & set("\x1b\x07\r\x9b\x9d")
    assert all(piece.startswith("[") for piece in safe_log(text).split("\x1b")[1:])
    parse_filter(unicode_only(damage_text(dice, r'loss -"out \"of" ?a'))[:1024])(text)


@target
def spools(dice):
    spool = b"".join(
        encode_entry(SpoolEntry(1, 1.5, event), payload)
        for event, payload in (
            (Noticed("a"), b""),
            (Printed(100), b"x" * 99 + b"\n"),
            (Sampled({"cpu": 1}), b""),
            (Published("file", S3Location("b", "k"), "etag"), b""),
        )
    )
    spool, position = damage(dice, spool), 0
    for entry, payload, end in decode_entries(spool):
        assert position < end <= len(spool)
        assert len(payload) == getattr(entry.event, "size", 0)
        position = end


@target
def regexes(dice):
    seed = dice.choice((r"loss: ([0-9\.]+)", r"(?i)a(b|c){2,3}[^]x]\d*?", r"(?P<v>a+)(?#c)(?=b)b\1|x{,2}"))
    built = "".join(dice.choices(REGEX_PARTS, k=dice.randint(1, 9)))
    text = dice.choice((unicode_only(damage_text(dice, seed)), built, f"(({built}){{999}}){{999}}"))
    pattern, required = compile_user_regex(text, "It"), required_text(text)
    for line in ("loss: 0.5", "abcb1 ABB-", "aabaa", "", unicode_only(damage_text(dice, "loss: 1"))):
        with suppress(TimeoutError):
            assert required in line or not pattern.search(line, timeout=0.05), (text, line)


@target
def documents(dice):
    document = (
        b'<?xml version="1.0" encoding="UTF-8"?><A xmlns="n"><B>&amp;&#x41;<![CDATA[c]]></B><!--d--></A>'
    )
    with suppress(ValueError):
        xml.parse(damage(dice, document))
    config = (
        b"port = 80\nstop_grace_s = 1.5\nretry_log_patterns = ['a+']\n[ray_resources]\nml = {CPU = 2.0}\n"
    )
    parse_config(damage(dice, config), "config.toml")


def damaged_archive(dice):
    """Random headers hardly ever have the right checksum, so the damage is done before it is taken."""
    names = ("a", "b", "a/b", "b/..", "../outside", "../../../../outside", ".", "", "/", "é" * 200)
    blocks = []
    for _ in range(dice.randint(1, 5)):
        member = tarfile.TarInfo(dice.choice(names))
        member.type, member.linkname = bytes([dice.choice(b"000112225567LKSxgV")]), dice.choice(names)
        content = damage(dice, b"22 GNU.sparse.map=0,4\n21 GNU.sparse.size=9\n12 path=a/c\n9 size=1\n")
        # Before 3.11.10, Python's own tarfile takes seconds over a long row of digits in a header.
        content = content[:4000] if member.type in b"07LKSxgV" else b""
        member.size = dice.choices((len(content), -1024, 1 << 62), (30, 1, 1))[0]
        blocks += [member.tobuf(tarfile.GNU_FORMAT), content, bytes(-len(content) % 512)]
    return b"".join([*blocks, bytes(1024)])


@target
def archives(dice):
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace(Path(scratch, "jobs/job/1"))
        folder, archive = workspace.ml / "code", Path(scratch, "code.tar.gz")
        folder.mkdir(parents=True)
        try:
            if dice.random() < 0.5:
                archive.write_bytes(gzip.compress(damaged_archive(dice), 1))
                fetch_code(str(archive), workspace, None)
            else:
                unpacker = Unpacker(folder)
                unpacker.add_archive(io.BytesIO(damaged_archive(dice)))
                unpacker.finish()
                assert all(path.resolve().is_relative_to(folder.resolve()) for path in folder.rglob("*"))
        except DAMAGED_ARCHIVE_ERRORS as error:  # `trainshed get` words these.
            raise TrainshedError(str(error)) from None
        finally:
            assert (os.listdir(workspace.ml), os.listdir(workspace.root.parent)) == (["code"], ["1"])


class TookTooLong(BaseException):
    """Not an Exception, which a parser might catch."""


def give_up(*_):
    raise TookTooLong


def run_case(name, seed, case):
    """Returns "taken", "refused" or a traceback."""
    signal.setitimer(signal.ITIMER_PROF, CASE_LIMIT_S)
    try:
        TARGETS[name](random.Random(f"{seed} {name} {case}"))
    except TrainshedError as error:
        return traceback.format_exc(limit=-3) if isinstance(error.__context__, MemoryError) else "refused"
    except (Exception, TookTooLong):
        return traceback.format_exc(limit=-3)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "taken"


def fuzz(name, seed, cases, seconds):
    """Returns the number of findings. One is shown for each place in the code."""
    counts, places, deadline = Counter(), set(), time.monotonic() + seconds
    for case in cases:
        outcome = run_case(name, seed, case)
        if outcome not in ("taken", "refused"):
            place = tuple(line for line in outcome.splitlines() if line.startswith("  File"))
            if place not in places:
                print(f"{sys.argv[0]} {name} --seed {seed} --first {case} --cases 1\n{outcome[:2000]}")
            places.add(place)
            outcome = "findings"
        counts[outcome] += 1
        if time.monotonic() > deadline:
            break
    print(
        f"{name:12}", *(f"{counts[each]:9,} {each}" for each in ("taken", "refused", "findings")), flush=True
    )
    return counts["findings"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}; default: all")
    parser.add_argument("--seconds", type=float, default=60, help="for all targets together (default: 60)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a new one")
    parser.add_argument("--first", type=int, default=0, help="the case to start at")
    parser.add_argument("--cases", type=int, default=10**12, help="at most this many for each target")
    asked = parser.parse_args()
    names = asked.targets or list(TARGETS)
    if unknown := set(names) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}")
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    warnings.simplefilter("ignore", FutureWarning)  # `re` has opinions on damaged patterns.
    signal.signal(signal.SIGPROF, give_up)
    print(f"Seed {asked.seed}", flush=True)
    cases = range(asked.first, asked.first + asked.cases)
    return int(sum(fuzz(name, asked.seed, cases, asked.seconds / len(names)) for name in names) > 0)


if __name__ == "__main__":
    sys.exit(main())
