"""Large logs, and damaged ones."""

import random
from pathlib import Path

import msgspec
import pytest

from support.pasting import FORMS
from trainshed.diagnosis.reader import diagnose
from trainshed.diagnosis.render import headline, render
from trainshed.diagnosis.text.decoding import BLOCK_BYTES
from trainshed.model.diagnosis import Diagnosis, Facts

STORIES = msgspec.toml.decode(Path(__file__).with_name("stories.toml").read_bytes())
FAILURE = 'Traceback (most recent call last):\n  File "fit.py", line 7, in <module>\n    go()\nKeyError: 3\n'
FILLER = "reading a shard\n"


@pytest.mark.parametrize("lines_before", [0, 100_000, BLOCK_BYTES // len(FILLER) - 2])
def test_a_failure_anywhere_in_a_large_log_keeps_its_line_number(lines_before):
    found = diagnose(FILLER * lines_before + FAILURE + FILLER * 100_000)
    assert (found.exception, found.frame.line, found.evidence[0].line) == ("KeyError: 3", 7, lines_before + 4)


def test_a_large_log_on_one_line():
    found = diagnose((FILLER * 100_000 + FAILURE + FILLER * 100_000).replace("\n", " "))
    assert (found.evidence[0].line, found.frame.line) == (1, 7)
    assert found.exception.startswith("KeyError: 3")


def test_it_does_not_matter_how_the_input_is_divided():
    data = FAILURE.replace("3", "'é'").encode("utf-16")
    assert diagnose(data[at : at + 3] for at in range(0, len(data), 3)).exception == "KeyError: 'é'"


def test_an_empty_log_is_not_called_a_success():
    assert diagnose(b"").verdict == "cause_absent"


@pytest.mark.parametrize("seed", range(4))
def test_spliced_and_damaged_logs_always_get_a_sound_answer(seed):
    chance = random.Random(seed)
    logs = [story["log"] for story in STORIES.values()]
    for _ in range(100):
        text = "".join(
            log[chance.randrange(len(log)) :][: chance.randrange(900)] for log in chance.sample(logs, 3)
        )
        pasted = chance.choice(list(FORMS.values()))(text)
        data = bytearray(pasted.encode() if isinstance(pasted, str) else pasted)
        for _ in range(chance.randrange(4)):
            data.insert(chance.randrange(len(data) + 1), chance.randrange(256))
        found = diagnose(bytes(data))
        assert (found.verdict == "cause") == (found.kind not in ("none", "unknown"))
        assert found.evidence or found.verdict != "cause"
        assert all(1 <= each.line <= data.count(b"\n") + data.count(b"\r") + 1 for each in found.evidence)
        assert len(headline(found, 200)) <= 200
        assert "\x1b" not in render(found)


def mutated(logs, chance):
    """Return the lines of two logs, interleaved or joined, with some shuffled, doubled, dropped and cut."""
    one, other = (log.splitlines() for log in chance.sample(logs, 2))
    lines = one + other
    if chance.random() < 0.5:
        lines = []
        while one and other:
            lines.append(chance.choice([one, other]).pop(0))
    start = chance.randrange(len(lines) + 1)
    stretch = lines[start : start + chance.randrange(12)]
    lines[start : start + len(stretch)] = chance.sample(stretch, len(stretch))
    lines = [line for line in lines for _ in range(chance.choice([0, 1, 1, 1, 1, 1, 2]))]
    text = "\n".join(lines)
    return text[: chance.randrange(len(text) + 1)] if chance.random() < 0.3 else text


@pytest.mark.parametrize("seed", range(3))
def test_logs_with_disordered_lines_always_get_an_answer_that_can_be_stored(seed):
    chance = random.Random(seed)
    logs = [story["log"] for story in STORIES.values()]
    logs += [FAILURE, "terminate called after throwing an instance of 'a'\n  what():  \\ud800 b\n"] * 9
    for _ in range(100):
        log = mutated(logs, chance)
        found = diagnose(log, facts=chance.choice([None, Facts(failed=True, exit_code=1)]))
        assert found.summary, log
        assert msgspec.json.decode(msgspec.json.encode(found), type=Diagnosis) == found
