"""The readers give XGBoost what its own parser would, whatever the file's form, or else name the fault."""

import gzip
import re
import struct
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.xdist_group("xgboost worker")
few = settings(max_examples=60)

magnitudes = st.floats(1e-9, 1e12) | st.integers(0, 99999).map(lambda number: number / 100)
spellings = st.sampled_from(["{!r}", "{:.2f}", "{:.0f}", "{:g}", "{:.18e}", "{:.3E}"])
signs = st.sampled_from(["", "-"])
numbers = st.builds(lambda sign, spelling, size: sign + spelling.format(size), signs, spellings, magnitudes)


def rows(further_features):
    """A label and the features. The first is never missing, so that a table has some."""
    return st.tuples(numbers, numbers, *[numbers | st.just("")] * further_features).map(list)


tables = st.integers(0, 4).flatmap(lambda count: st.lists(rows(count), min_size=1, max_size=8))
forms = st.fixed_dictionaries(
    {
        "ending": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
        "blank": st.sampled_from([None, "", " \t"]),
        "ends_last_line": st.booleans(),
    }
)
readings = st.fixed_dictionaries(
    {"block_bytes": st.sampled_from([4, 7, 64, 1 << 20]), "with_arrow": st.booleans()}
)
delimiters = st.sampled_from([",", ";", "\t", "|", ", "])
PLAIN = {"ending": "\n", "encoding": "utf-8", "blank": None, "ends_last_line": True}


def saved(lines, ending, encoding, blank, ends_last_line):
    """Return a file. If `blank` is given, that line comes before each of the others."""
    if blank is not None:
        lines = [each for line in lines for each in (blank, line)]
    return (ending.join(lines) + (ending if ends_last_line else "")).encode(encoding)


def line_number(row, form):
    return row + 1 if form["blank"] is None else 2 * row + 2


def libsvm_lines(table):
    return [
        " ".join([row[0], *(f"{at}:{value}" for at, value in enumerate(row[1:]) if value)]) for row in table
    ]


@few
@given(tables, delimiters, forms, readings)
def test_csv_in_any_form_gives_the_very_numbers_of_xgboosts_parser(call, table, delimiter, form, reading):
    expected = call("read_with_xgboost", "format=csv&label_column=0", saved(map(",".join, table), **PLAIN))
    assert call("read", "csv", saved(map(delimiter.join, table), **form), **reading) == expected


@few
@given(tables, forms, readings)
def test_libsvm_in_any_form_gives_the_very_numbers_of_xgboosts_parser(call, table, form, reading):
    expected = call("read_with_xgboost", "format=libsvm", saved(libsvm_lines(table), **PLAIN))
    assert call("read", "libsvm", saved(libsvm_lines(table), **form), **reading) == expected


@few
@given(tables, forms, readings, st.data())
def test_a_fault_in_any_row_is_named_by_its_line(call, table, form, reading, data):
    row = data.draw(st.integers(1, len(table)))
    wrong = data.draw(
        st.sampled_from(["x", "1.2.3", "1_0", "0x1F", "1e", "--1", "inf", "1e60", "nan(1)", "1,1"])
    )
    table.insert(row, [*table[0][:-1], wrong])
    opening = f"Bad data in a, line {line_number(row, form)}: "
    assert call("read", "csv", saved(map(",".join, table), **form), **reading).startswith(opening)
    assert call("read", "libsvm", saved(libsvm_lines(table), **form), **reading).startswith(opening)


@few
@given(st.sampled_from(["csv", "libsvm"]), st.text('01.,;:e- \t\r\n"#naqid\0\ufeff', max_size=30))
def test_any_text_is_read_or_named_and_arrow_changes_nothing(call, data_format, content):
    answers = [call("read", data_format, content.encode(), with_arrow=choice) for choice in (True, False)]
    assert answers[0] == answers[1]


@pytest.mark.parametrize(
    ("data_format", "content", "expected"),
    [
        ("csv", b"y,age\n1,2\n", "line 1: 'y,age' is a header row.*header=False"),
        ("csv", b"label,0,1\n1,2,3\n", "line 1: .* is a header row"),
        ("csv", b"0,1,2\n1,2.5,3\n", "line 1: '0,1,2' is a header row of column numbers"),
        ("csv", b"1,2\n\n0,red\n", "line 3: column 2 holds 'red'.*get_dummies"),
        ("csv", b"1,True\n", "line 1: column 2 holds 'True'.*Write 1 and 0"),
        ("csv", b"1,2\n0,NA\n", "line 2: .*Leave the field empty"),
        ("csv", b"1;2,5\n", "line 1: column 2 holds '2,5'.*decimal point"),
        ("csv", b"1,2,3\n0,2\n", "line 2: the row has 2 columns, and the first row has 3"),
        ("csv", b"1,2\n,3\n", "line 2: the label is missing"),
        ("csv", b"1\n0\n", "line 1: '1' has no features"),
        ("csv", b"1 0:2 1:3\n", "line 1: .* is libsvm.*text/libsvm"),
        ("csv", gzip.compress(b"1,2\n", mtime=0), ": the file is compressed with gzip"),
        ("libsvm", b"1,2,3\n", 'line 1: .* is not libsvm.*content_type="text/csv"'),
        ("libsvm", b"1 2 3\n", 'line 1: .*content_type="text/csv"'),
        ("libsvm", b"1 0:1\n1 2:1 0:1 2:5\n", "line 2: the index 2 is given twice"),
        ("libsvm", b"1:-2 0:1\n", "line 1: the weight is"),
        ("libsvm", b"1 qid:1 0:1\n1 0:1\n", "line 2: the row has no qid"),
        ("parquet", b"1,2,3\n", ": the file cannot be read as Parquet"),
        ("recordio-protobuf", b"1,2,3\n", "record 1: .*content_type"),
    ],
)
def test_bad_data_is_named_with_its_fix(call, data_format, content, expected):
    assert re.match(f"Bad data in a(, )?{expected}", call("read", data_format, content))


def test_a_spreadsheets_empty_rows_and_last_column_are_left_out(call):
    assert call("read", "csv", b";;\n1;2;\n;;\n0;3;\n") == call("read", "csv", b"1,2\n0,3\n")


def test_files_must_have_the_same_columns(call):
    message = call("read", "csv", b"1,2,3\n", b"", b"\n1,2\n")
    assert message.startswith("Bad data in c, line 2: the row has 1 features, and a, line 1 has 2.")


def test_weights_come_from_the_second_column_or_after_the_label(call):
    assert call("read", "csv", b'"1",0.5,nan,3\n', csv_weights=True) == {
        "labels": [1],
        "weights": [0.5],
        "rows": [{1: 3}],
        "width": 2,
    }
    assert call("read", "libsvm", b"1 1:0 0:2 # note\n", b"0:0.5\n", b"1 0:1\n") == {
        "labels": [1, 0, 1],
        "weights": [1, 0.5, 1],
        "rows": [{0: 2, 1: 0}, {}, {0: 1}],
        "width": 2,
    }


def test_parquet_columns_are_matched_by_name_and_must_be_numbers(call):
    first = call("parquet", {"y": [1, 0], "a": [True, False], "b": [Decimal("2.5"), None]}, index=True)
    second = call("parquet", {"y": [1], "b": [4], "a": [5]})
    assert call("read", "parquet", first, second)["rows"] == [{0: 1, 1: 2.5}, {0: 0}, {0: 5, 1: 4}]
    other = call("parquet", {"y": [1], "a": [4], "c": [5]})
    assert "b, row 1: the features lack 'b'" in call("read", "parquet", first, other)
    words = call("parquet", {"y": [1, 0, 1], "a": ["1", None, "red"]}, row_group_size=2)
    assert "a, row 3: the column 'a' holds 'red'" in call("read", "parquet", words)


# What the SDK's write_numpy_to_dense_tensor and write_spmatrix_to_sparse_tensor write for
# the rows [[1, -2, 0], [0, 0, 0]] with the labels [1, 0].
PROTOBUF = {
    "dense float32": (
        "0a23d7ce300000000a1a0a0676616c7565731210120e0a0c0000803f000000c00000000012120a0676616c7565731208"
        "12060a040000803f0a23d7ce300000000a1a0a0676616c7565731210120e0a0c00000000000000000000000012120a06"
        "76616c756573120812060a0400000000"
    ),
    "dense int": (
        "0a23d7ce2d0000000a1a0a0676616c75657312103a0e0a0c01feffffffffffffffff0100120f0a0676616c7565731205"
        "3a030a01010000000a23d7ce240000000a110a0676616c75657312073a050a03000000120f0a0676616c75657312053a"
        "030a0100"
    ),
    "sparse float64": (
        "0a23d7ce3f0000000a250a0676616c756573121b1a190a10000000000000f03f00000000000000c0120200011a010312"
        "160a0676616c756573120c1a0a0a08000000000000f03f000a23d7ce290000000a0f0a0676616c75657312051a031a01"
        "0312160a0676616c756573120c1a0a0a080000000000000000000000"
    ),
}


@pytest.mark.parametrize("kind", PROTOBUF)
def test_the_sdks_protobuf_is_read(call, kind):
    answer = call("read", "recordio-protobuf", bytes.fromhex(PROTOBUF[kind]))
    rows = [{0: 1, 1: -2}, {}] if "sparse" in kind else [{0: 1, 1: -2, 2: 0}, {0: 0, 1: 0, 2: 0}]
    assert answer == {"labels": [1, 0], "weights": [], "rows": rows, "width": 3}


@few
@given(st.sampled_from(sorted(PROTOBUF)), st.data())
def test_damaged_protobuf_is_named_and_never_crashes_the_reader(call, kind, data):
    content = bytearray.fromhex(PROTOBUF[kind])
    size = struct.unpack_from("<I", content, 4)[0]
    cut = data.draw(st.integers(1, size + 7))
    assert call("read", "recordio-protobuf", content[:cut]).startswith("Bad data in a, record 1: ")
    content[cut] = data.draw(st.integers(0, 255))
    answer = call("read", "recordio-protobuf", content)
    assert isinstance(answer, str) or len(answer["labels"]) == 2


def test_a_pipe_may_carry_several_parquet_files(call):
    files = [call("parquet", {"y": [label], "a": [2.5]}) for label in (1, 0)]
    assert call("labels_in_pipe", "parquet", b"".join(files)) == [1, 0]


@pytest.mark.parametrize(("tag", "is_pickle"), [((1, 2, 2), True), ((1, 3, 1), False)])
def test_a_model_file_of_either_format_is_loaded(call, tag, is_pickle):
    assert call("saved_and_loaded", tag) == {"is_pickle": is_pickle, "rounds": 2}
