from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.model.errors import TrainshedError
from trainshed.model.settings.config_file import parse_config

FILE_SYSTEMS = '[file_systems]\nfs-0123abcd = "/mnt/datasets"\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_config_is_read_with_or_without_a_byte_order_mark(encoding):
    config = parse_config(f"slots = 3 # é\r\n{FILE_SYSTEMS}".encode(encoding), "c")

    assert (config.slots, config.file_systems) == (3, {"fs-0123abcd": "/mnt/datasets"})


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named_as_the_cause(encoding):
    with pytest.raises(TrainshedError, match="Save it as UTF-8"):
        parse_config("slots = 3 # é\r\n".encode(encoding), "c")


@pytest.mark.parametrize(
    "table",
    [
        FILE_SYSTEMS,
        '[[images]]\npattern = "*"\ncontainer = "a"\n',
        '[serve]\nhost = "a"\n',
        '[ray_resources."ml.*"]\nCPU = 2\n',
    ],
)
@pytest.mark.parametrize("line", ['isolation = "process"', "slots = 2"])
def test_a_setting_below_a_table_is_refused(table, line):
    with pytest.raises(TrainshedError, match=f"`{line.split()[0]}` belongs above the first table"):
        parse_config(f"{table}{line}\n".encode(), "c")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("slot = 3", "Did you mean `slots`"),
        ("slots = 0", "slots"),
        ("slots = ", "not valid TOML"),
        ("region = \u201ceu-west-1\u201d", "line 1.* curly quote"),
        ("\nslots =\u00a02", "line 2.* no-break space"),
        ("slots\u00a0= 2", "no-break space"),
        ("slots = 2\rport = 1\r", "carriage return alone"),
        ("warm_starts = True", "Write true in lower case"),
        ("isolation = process", '"text in quotes"'),
        ('notify_on = ["failed"]', '"Completed", "Failed", "Stopped"'),
        ('isolation = "none"', '"process", "sandbox"'),
        (FILE_SYSTEMS + 'isolaton = "process"', "'isolaton' inside the table"),
        ("[file_systems]\nfs-0123abcd = 2", "fs-0123abcd no folder"),
        ('[[images]]\npattern = "*"', "exactly one of"),
        ('[[images]]\npattern = ""\ncontainer = "a"', "length >= 1"),
        pytest.param("slots = " + "[" * 5000, "nested too deeply", id="deep"),
        ('retry_log_patterns = ["("]', "retry_log_patterns"),
    ],
)
def test_a_bad_config_names_its_fault(text, words):
    with pytest.raises(TrainshedError, match=words):
        parse_config(text.encode(), "config.toml")


PIECES = [
    "slots",
    "isolation",
    "[file_systems]",
    "[[images]]",
    " = ",
    "2",
    '"',
    "[",
    "]",
    "\n",
    "\r",
    "\u201c",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2)).map("".join))
def test_any_text_is_read_or_refused_with_a_reason(text):
    with suppress(TrainshedError):
        assert parse_config(text.encode(), "c").isolation == "auto"
