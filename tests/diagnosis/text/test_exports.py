"""A log gives the same answer however it was saved."""

import gzip
import json
import random
import re
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest

from support.exports import EXPORTS
from trainshed.diagnosis.reader import diagnose
from trainshed.diagnosis.text.decoding import BLOCK_BYTES
from trainshed.model.errors import TrainshedError

STORIES = msgspec.toml.decode((Path(__file__).parents[1] / "stories.toml").read_bytes())
FAILURE = [
    "Traceback (most recent call last):",
    '  File "fit.py", line 7, in <module>',
    "    go(a, b)",
    "KeyError: 3",
]
# Lines that are hard on a reader: delimiters, quotes, markup and letters outside ASCII.
CHATTER = ['read "a,b";c', "x | y", "1 < 2 & <b>", "données ✓", "- key: [1, {2}]", "C:\\data\\x"]


def events_of(lines, chance):
    """Return the lines as events of one or more lines each, some of which share a millisecond."""
    events, now = [], 1709287200000
    for line in lines:
        if events and chance.random() < 0.2:
            events[-1]["message"] += f"\n{line}"
        else:
            now += chance.choice([0, 1, 7]) if len(events) > 1 else 1
            events.append({"timestamp": now, "message": line})
    return events


def answer(log):
    """Return all of a diagnosis but its line numbers, which are the file's own."""
    found = msgspec.to_builtins(diagnose(log))
    found["evidence"] = [each["text"] for each in found["evidence"]]
    for field in ("summary", "fix", "missing"):
        found[field] = re.sub(r"\b[Ll]ine \d+", "line N", found[field])
    return found


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 12))])
def test_every_form_of_a_log_gets_the_answer_of_its_text(seed):
    chance = random.Random(seed)
    # A hang is told by the time between lines, and these events get times of their own.
    logs = [story["log"] for story in STORIES.values() if story["kind"] != "hang"]
    different = {}
    for log in chance.sample(logs, 12):
        lines = ["starting", *chance.sample(CHATTER, 4), *(line for line in log.split("\n") if line.strip())]
        events = [{"timestamp": 1709287199999, "message": "begin"}, *events_of(lines, chance)]
        expected = answer("\n".join(["begin", *lines, ""]))
        for form, save in EXPORTS.items():
            found = answer(save(events))
            for field in found:
                if found[field] != expected[field]:
                    different[form, log[:40], field] = (found[field], expected[field])
    assert not different


@pytest.mark.parametrize("form", ["get-log-events", "get-log-events on one line", "insights csv", "docker"])
def test_a_failure_in_the_middle_of_a_large_export_is_found_at_its_line(form):
    filler = ["reading a shard " + "é" * 200] * (BLOCK_BYTES // 400)
    events = [
        {"timestamp": 1709287200000 + at, "message": line}
        for at, line in enumerate(filler + FAILURE + filler)
    ]
    saved = EXPORTS[form](events)

    found = diagnose(saved)

    assert (found.exception, found.frame.source) == ("KeyError: 3", "go(a, b)")
    line = found.evidence[0].line
    assert "or: 3" in "".join(saved.split("\n")[line - 1 : line + 2])


def test_the_streams_of_an_export_are_told_apart():
    other = [
        "Traceback (most recent call last):",
        '  File "wait.py", line 2, in <module>',
        "    wait()",
        "step 4",
    ]
    rows = [(host, line) for pair in zip(FAILURE, other, strict=True) for host, line in enumerate(pair, 1)]
    events = [
        {"logStreamName": f"fit/algo-{host}-17", "timestamp": 1709287200000, "message": m} for host, m in rows
    ]

    assert diagnose(json.dumps({"events": events})).frame.file == "fit.py"


def test_a_traceback_shows_the_order_when_all_times_are_equal():
    events = [{"timestamp": 1709287200000, "message": line} for line in FAILURE]

    assert answer(EXPORTS["insights csv"](events)) == answer("\n".join(FAILURE))


@pytest.mark.parametrize(
    "opening",
    [
        '["--lr", "0.1"]',
        "[1, 2]",
        "timestamp,level,message",
        '{"time": 1, "message": "up"}',
        "{'results': 1}",
    ],
)
def test_a_plain_log_that_opens_like_an_export_keeps_its_answer(opening):
    found = diagnose("\n".join([opening, *FAILURE]))

    assert (found.exception, found.frame.source, found.evidence[0].line) == ("KeyError: 3", "go(a, b)", 5)


@pytest.mark.parametrize(
    "form", ["get-log-events", "console csv", "output yaml", "output text", "boto3 printed"]
)
def test_an_export_that_is_cut_off_says_so(form):
    def cut(lines):
        saved = EXPORTS[form](
            [{"timestamp": 1709287200000, "message": line} for line in [*lines, "a, b: cut here"]]
        )
        return diagnose(saved[: saved.index("cut here")])

    harmless = cut(["step 1", "step 2"])
    failed = cut(FAILURE)

    assert harmless.verdict == "cause_absent"
    assert re.search(r"cut off.* line \d", harmless.summary)
    assert not failed.sure
    assert "cut off" in failed.missing + failed.summary


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"@timestamp,@logStream\n2024-03-01 10:00:00.000,fit\n", "no column of messages"),
        (b"timestamp\n1709287200000\n", "no column of messages"),
        (b"timestamp,message,message\n1709287200000,a,b\n", "2 columns message"),
        (b"PK\x03\x04 sheet", "Excel"),
        (gzip.compress(b"step 1\n" * 99)[:-12], "cut off"),
        (b"{'events': [" + b"{'message': 'x'}, " * 300_000, "over 4 MiB"),
        (b'{"events": [{"message": "' + b"x" * (18 << 20), "over 16 MiB"),
    ],
    ids=["no messages", "only times", "two messages", "zip", "gzip", "python", "record"],
)
def test_a_file_that_cannot_be_read_gets_its_cause(content, cause):
    with pytest.raises(TrainshedError, match=cause):
        diagnose(content)


def test_a_damaged_export_never_crashes_its_reader():
    chance = random.Random(0)
    events = events_of([*CHATTER, *FAILURE], chance)
    for save in EXPORTS.values():
        saved = save(events)
        for _ in range(8):
            data = bytearray(saved.encode() if isinstance(saved, str) else saved)
            start = chance.randrange(len(data))
            data[start : start + chance.randrange(30)] = chance.choice(
                [b"", b'"', b"[", b"}", b"\n", b"\0", b"<!["]
            )
            with suppress(TrainshedError):
                assert diagnose(bytes(data)).summary
