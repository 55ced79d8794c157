import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.client.display.terminal import one_line, plain, safe_log
from trainshed.client.jobs.log_reader import LogPrinter
from trainshed.model.jobs.spool import remark

PIECES = st.sampled_from([*"\x1b[]P\\\x07\x9b\x9d\x9c\r\n\b;?0123mKHJAc(\x00\x7f\u202e", "\x1b[", "é"])
NASTY = st.lists(PIECES, max_size=30).map("".join)


@pytest.mark.parametrize(
    "text",
    ["\x1b[1;31mred\x1b[0m\n", "\x1b[38;2;1;2;3mx", " 10%|#|\r 20%|##|\x1b[K\n", "1/2\b\b\b2/2", "é\t日本"],
)
def test_colours_and_progress_bars_are_kept(text):
    assert safe_log(text) == text


@pytest.mark.parametrize(
    "escape",
    [
        "\x1b]0;title\x07",
        "\x1b]52;c;aGk=\x1b\\",
        "\x1b[2J",
        "\x1b[3A",
        "\x1b[?1049h",
        "\x1b[6n",
        "\x1b[>4;2m",
        "\x1bc",
        "\x1b(0",
        "\x1bP$q\x1b\\",
        "\x9b2J",
        "\x07",
        "\u202e",
    ],
)
def test_other_escapes_are_dropped_whole(escape):
    assert safe_log(f"a{escape}b") == "ab"


def test_an_unfinished_escape_hides_no_text():
    assert safe_log("\x1b]0;loss=1\nloss=2\x07\n") == "0;loss=1\nloss=2\n"


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(NASTY)
def test_no_other_control_survives_or_is_put_together(text):
    rest = re.sub(r"\x1b\[[0-9;:]*m|\x1b\[[012]?K|[\r\b]", "", safe_log(text))
    assert rest.replace("\n", "").isprintable()
    assert plain(text).replace("\n", "").isprintable()
    assert one_line(text).isprintable()


def test_a_colour_left_on_is_reset_on_a_terminal():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    with LogPrinter(terminal := Terminal()) as printer:
        printer.write("algo-1", "\x1b[8mhidden\n")

    assert terminal.getvalue().endswith("\x1b[0m")


def test_hosts_are_labelled_and_any_encoding_will_do():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")

    LogPrinter(stream, label_hosts=True).write("algo-2", "é\nb\n")

    assert stream.buffer.getvalue() == b"[algo-2] \\xe9\n[algo-2] b\n"


def test_our_own_log_lines_carry_no_escapes_from_names():
    assert (
        remark("Near it are a\x1b[8mb, \x1b]52;c;eA==\x07c\nd")
        == b"[trainshed] Near it are ab, c\n[trainshed] d\n"
    )
