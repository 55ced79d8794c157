"""What a person types after --hp, and what the script gets."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.model.plans.hyperparameters import json_or_text


@pytest.mark.parametrize(
    "text", ["1.10", "007", "-0", "1234e56", "12e3", "0.1000000000000000000001", "nan", "a"]
)
def test_text_that_a_number_would_change_is_kept(text):
    assert json_or_text(text) == text


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2e-5", 2e-5),
        ("1e5", 1e5),
        ("0.00001", 1e-5),
        ("1.0", 1.0),
        ("[1,2]", [1, 2]),
        ('"3"', "3"),
        ("true", True),
    ],
)
def test_other_json_keeps_its_type(text, value):
    assert repr(json_or_text(text)) == repr(value)


@given(st.integers() | st.floats(allow_nan=False, allow_infinity=False))
def test_any_number_as_python_prints_it_stays_that_number(number):
    assert json_or_text(repr(number)) == number


def test_a_version_reaches_the_script_as_it_was_typed(cli):
    script = cli.write("train.py", "import sys; print(*sys.argv[1:])")
    assert (
        "--rate 0.001 --version 1.10\n"
        in cli("train", script, "--hp", "version=1.10", "--hp", "rate=1e-3").stdout
    )


def test_a_notebook_is_refused_with_the_way_to_run_it(cli):
    assert "jupyter nbconvert --to script a.ipynb" in cli("train", cli.write("a.ipynb", "{}"), code=2).stderr
