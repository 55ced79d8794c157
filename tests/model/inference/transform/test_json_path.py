from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.model.errors import TrainshedError
from trainshed.model.inference.transform.json_path import JsonPath, NoMatch

RECORD = {"id": 7, "a,b": None, "rows": [{"x": 1, "y": 2}, {"x": 3, "y": 4}]}
bounds = st.none() | st.integers(-12, 12)


@pytest.mark.parametrize(
    ("path", "selected"),
    [
        ("$", RECORD),
        ("$.id", 7),
        ("$['id']", 7),
        ("""$["a,b", 'id']""", {"a,b": None, "id": 7}),
        ("$.rows[-1].y", 4),
        ("$.rows[*].x", [1, 3]),
        ("$.rows[0].*", [1, 2]),
        ("$.rows[1,0:1]['x']", [3, 1]),
    ],
)
def test_a_path_selects(path, selected):
    assert JsonPath(path).select(RECORD) == selected


@given(st.lists(st.integers(-10, 9) | st.builds(slice, bounds, bounds), min_size=2, max_size=4))
def test_indexes_and_slices_mean_what_they_do_in_python(positions):
    row = list(range(10))
    words = []
    expected = []
    for position in positions:
        if isinstance(position, slice):
            words.append(f"{position.start}:{position.stop}".replace("None", ""))
            expected += row[position]
        else:
            words.append(str(position))
            expected.append(row[position])

    assert JsonPath(f"$[{', '.join(words)}]").select(row) == expected


@pytest.mark.parametrize("path", ["$.none", "$['id','none']", "$[0]", "$.rows[2]", "$.id.*"])
def test_what_is_missing_is_an_error(path):
    with pytest.raises(NoMatch):
        JsonPath(path).select(RECORD)


@pytest.mark.parametrize("path", ["", "id", "$.", "$..id", "$[]", "$[1", "$[::2]", "$[?(@.x)]", "$['a',1]"])
def test_the_rest_of_json_path_is_refused(path):
    with pytest.raises(TrainshedError, match="is not a JSONPath"):
        JsonPath(path)


@given(st.text("$.[]'\",:*-01a ", max_size=12))
def test_any_text_gives_a_value_or_one_of_our_errors(text):
    with suppress(TrainshedError):
        JsonPath(f"${text}").select(RECORD)
