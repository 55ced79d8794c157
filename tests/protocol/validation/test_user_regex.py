import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.validation.user_regex import compile_user_regex, required_text

PARTS = [
    *"aab.*+?|()^$]{}",
    *("(a|b)", "(?:a)", "(?i)", "(?!a)", "[ab]", "[]a]", "[(|]", "{0}", "{,2}", "{2}", "{e<=1}"),
    *(r"\.", r"\w", r"\x61", r"\\", r"\{", "[[:alpha:]]"),
]
TEXTS = ["".join(letters) for size in range(5) for letters in itertools.product("abA.\\", repeat=size)]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (r"val loss: ([0-9\.]+)", "val loss: "),
        (r".*\[[0-9]+\].*#011train-rmse:([-+]?[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?).*", "#011train-rmse:"),
        (r"losses?=(\d{1,3})", "losse"),
        ("a=(1)|b=(2)", ""),
        ("(?i)loss=(1)", ""),
    ],
)
def test_required_text_is_the_longest_sure_run(pattern, expected):
    assert required_text(pattern) == expected


@settings(derandomize=True, deadline=None, database=None, max_examples=1000)
@given(st.lists(st.sampled_from(PARTS), max_size=6).map("".join))
def test_no_match_lacks_the_required_text(pattern):
    try:
        compiled = compile_user_regex(pattern, "It")
    except InvalidRequest:
        return
    required = required_text(pattern)
    assert [text for text in TEXTS if required not in text and compiled.search(text)] == []


@pytest.mark.parametrize(
    "pattern",
    [
        *("a{999999999}", "((a{99}){99}){99}", "(" * 30 + "a" + ")+" * 30, "((){999}){999}", "(" * 900),
        *("(?x)((a{99}) {99}) { 99}", "(?x)a{9#\n99999}", "(?x)(a{999})#\n{999}", "(?i)" + "a{9000}" * 100),
        *(
            "(?i)(" + r"\d" * 400 + "){900}",
            "(?fi)[\0-\U0010ffff]{900}",
            "(){9999}a",
            "((?R))",
            r"(a|\\(?1))",
        ),
    ],
    ids=lambda pattern: ascii(pattern[:24]),
)
def test_a_pattern_that_would_exhaust_the_compiler_is_refused(pattern):
    with pytest.raises(InvalidRequest):
        compile_user_regex(pattern, "It")


@pytest.mark.parametrize("pattern", [r"top\(?1\)?=(\S+)", "(?x)" + "\\w+ \\s+  # a word\n" * 20 + "(.+)"])
def test_what_only_looks_like_a_bomb_is_accepted(pattern):
    assert compile_user_regex(pattern, "It").groups == 1


@pytest.mark.parametrize("flags", ["", "(?i)"])
def test_many_small_counts_are_accepted(flags):
    pattern = flags + r"#\d{4}-\d{2}-\d{2} " + r"\w{8}-\w{4}-\w{4}-\w{4}-\w{12}\s+" * 2 + r"(\d+)"
    assert compile_user_regex(pattern, "It").groups == 1
