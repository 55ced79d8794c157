import dataclasses
import os

import msgspec
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from trainshed.model.jobs.spec import Options
from trainshed.shim.clients.options import MAX_HEADER_BYTES, header_value
from trainshed.shim.settings import ShimSettings

LOCAL = ShimSettings(
    "http://127.0.0.1:1", "key", "secret", "us-east-1", ["start"], {"strict": True}, ["PIP_*"], [], {}
)


def sent(settings, variables):
    return msgspec.json.decode(header_value(settings, "/env/bin/python", variables), type=Options)


def test_only_allow_listed_variables_are_sent():
    options = sent(LOCAL, {"PIP_INDEX_URL": "http://mirror", "GITHUB_TOKEN": "private"})
    assert options == Options(
        client="boto3",
        working_folder=os.getcwd(),
        strict=True,
        interpreter="/env/bin/python",
        caller_variables={"PIP_INDEX_URL": "http://mirror"},
    )


def test_a_shared_service_is_not_told_the_interpreter():
    options = sent(dataclasses.replace(LOCAL, start_command=None), {"PIP_A": "b"})
    assert options == Options(
        client="boto3",
        working_folder=os.getcwd(),
        strict=True,
        elsewhere=True,
        caller_variables={"PIP_A": "b"},
    )


def test_variables_that_cannot_travel_are_named_in_a_notice():
    options = sent(LOCAL, {"PIP_LONG": "x" * 9000, "PIP_BYTES": "\udcff", "PIP_SHORT": "é"})
    assert options.caller_variables == {"PIP_SHORT": "é"}
    assert options.notices[0].endswith("PIP_BYTES, PIP_LONG")


@hypothesis_settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.text(max_size=20), st.integers(0, 400)), max_size=20))
def test_the_header_is_always_short_printable_ascii(values):
    variables = {f"PIP_{n}": text * times for n, (text, times) in enumerate(values)}
    header = header_value(LOCAL, "/env/bin/python", variables)
    assert len(header) <= MAX_HEADER_BYTES
    assert all(" " <= character <= "~" for character in header)
    assert sent(LOCAL, variables).caller_variables.items() <= variables.items()
