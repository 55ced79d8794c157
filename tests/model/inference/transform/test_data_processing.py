"""Filters and joins, around a model that is a function here."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.model.inference.transform.batches import BadRecord, split
from trainshed.model.inference.transform.data_processing import AnswersDoNotMatch, DataProcessor
from trainshed.model.inference.transform.settings import BatchSettings, DataProcessing, SplitType

JSON_LINES = "application/jsonlines"
fields = st.text('ab,"é ', max_size=5)
rows = st.lists(st.lists(fields, min_size=1, max_size=4), max_size=20)
values = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=4,
)


def transform(
    data, model, content_type="text/csv", *, max_bytes=1000, split_type=SplitType.LINE, **processing
):
    settings = BatchSettings(
        content_type=content_type,
        accept=content_type,
        split=split_type,
        assemble_lines=split_type is SplitType.LINE,
        processing=DataProcessing(**processing),
    )
    processor = DataProcessor(settings)
    batches = split(io.BytesIO(data), split_type, max_bytes, single_record=False)
    return b"".join(processor.output(batch, model(processor.request_body(batch))) for batch in batches)


def echo(body):
    return body


@given(rows, st.integers(80, 300), st.sampled_from(["\n", "\r\n", "\n\n"]))
def test_each_csv_row_is_joined_to_its_own_answer(rows, max_bytes, line_end):
    text = io.StringIO()
    csv.writer(text, lineterminator=line_end).writerows([*row, number] for number, row in enumerate(rows))

    def negate(body):
        return b"\n".join(b"-" + number for number in body.split())

    output = transform(
        text.getvalue().encode(), negate, max_bytes=max_bytes, input_filter="$[-1]", joins=True
    )

    expected = [[*row, str(number), f"-{number}"] for number, row in enumerate(rows)]
    assert list(csv.reader(io.StringIO(output.decode()))) == expected


@given(st.lists(values, max_size=10))
def test_a_json_object_gains_the_answer_and_any_other_value_is_wrapped(records):
    data = "".join(f"{json.dumps(record)}\n" for record in records).encode()

    output = transform(data, echo, JSON_LINES, joins=True)

    expected = [
        {**(record if isinstance(record, dict) else {"SageMakerInput": record}), "SageMakerOutput": record}
        for record in records
    ]
    assert [json.loads(line) for line in io.BytesIO(output)] == expected


@given(st.integers(1, 9), st.integers(0, 9))
def test_a_join_needs_exactly_one_answer_for_each_record(records, answers):
    def run():
        return transform(b"x\n" * records, lambda _: b"y\n" * answers, joins=True)

    if records == answers:
        assert run() == b"x,y\n" * records
    else:
        with pytest.raises(AnswersDoNotMatch):
            run()


def test_numbers_are_passed_on_as_they_were_written():
    data = b'{"id": 123456789012345678901234567890, "x": [0.10, 1e5], "other": 1}'

    output = transform(
        data, echo, JSON_LINES, input_filter="$.x", joins=True, output_filter="$['id','SageMakerOutput']"
    )

    assert output == b'{"id":123456789012345678901234567890,"SageMakerOutput":[0.10,1e5]}\n'


def test_json_that_is_not_split_is_one_record_whatever_its_lines():
    output = transform(
        b'{\n"a": 1\n}', lambda _: b"[\n2\n]", "application/json", split_type=SplitType.NONE, joins=True
    )

    assert output == b'{"a":1,"SageMakerOutput":[2]}\n'


@pytest.mark.parametrize(
    ("data", "content_type", "path", "problem"),
    [
        (b'1,2\n\n3,"a\nb"\n', "text/csv", "$[1]", "a quoted field does not end"),
        (b"1,2\n\n3\n", "text/csv", "$[1]", "no index 1"),
        (b'{"a": 1}\n\n{"b": 1}\n', JSON_LINES, "$.a", "no member 'a'"),
        (b'{"a": 1}\n\n{"a": \n', JSON_LINES, "$.a", "cannot be read"),
    ],
)
def test_a_record_that_cannot_be_filtered_is_named_by_its_line(data, content_type, path, problem):
    with pytest.raises(BadRecord, match=problem) as raised:
        transform(data, echo, content_type, max_bytes=10, input_filter=path)

    assert raised.value.number == 3
