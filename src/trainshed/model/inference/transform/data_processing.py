"""Carries out a transform job's DataProcessing, which filters records and joins the model's answers to them.

For each batch of records, the job's feeder calls `request_body`, which applies the InputFilter. It sends that to the
model, and then calls `output`. That joins each whole record to its answer, if the job asks for a join, and applies
the OutputFilter.

A value is passed on as it was written: no number is rounded, and no field is quoted anew.
"""

import io
import re
from collections.abc import Iterator
from typing import Any, Protocol

import msgspec

from trainshed.model.errors import TrainshedError
from trainshed.model.inference.transform.batches import BadRecord, Batch
from trainshed.model.inference.transform.json_path import JsonPath, NoMatch
from trainshed.model.inference.transform.settings import BatchSettings, SplitType

_CSV = "text/csv"
_JSON = "application/json"
_JSON_LINES = ("application/jsonlines", "application/jsonl", "application/x-jsonlines")
# A field in quotes, in which "" stands for a quote, or else a bare field up to the next comma.
_CSV_FIELD = re.compile(rb'"[^"]*(?:""[^"]*)*"|(?!")[^,]*')
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
# `Raw` keeps each float as the text that it was written in.
_decode_json = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


class AnswersDoNotMatch(TrainshedError):
    """The model did not give one answer for each record, so no answer can be joined safely."""


class _Format(Protocol):
    """How records are read, written and joined to their answers: as CSV or as JSON."""

    def parse(self, text: bytes) -> Any:
        """Return a record's value. Raises ValueError."""

    def write(self, value: Any) -> bytes: ...

    def join(self, record: Any, answer: Any) -> Any: ...


class _Csv:
    """A row is a list of its fields, each with the quotes that it came in."""

    def parse(self, text: bytes) -> list[bytes]:
        if b'"' not in text:
            return text.split(b",")
        fields = []
        position = 0
        while position <= len(text):
            found = _CSV_FIELD.match(text, position)
            if found is None or text[found.end() : found.end() + 1] not in (b",", b""):
                raise ValueError("a quoted field does not end at a comma or at the end of its line")
            fields.append(found[0])
            position = found.end() + 1
        return fields

    def write(self, value: list[bytes] | bytes) -> bytes:
        """Return a row as text. A filter may also have selected a single field, which is bytes already."""
        return value if isinstance(value, bytes) else b",".join(value)

    def join(self, record: list[bytes], answer: list[bytes]) -> list[bytes]:
        return record + answer


class _Json:
    """A record is any JSON value. A join gives an object, with the answer as its member SageMakerOutput."""

    def parse(self, text: bytes) -> Any:
        try:
            return _decode_json(text)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None

    def write(self, value: Any) -> bytes:
        return msgspec.json.encode(value)

    def join(self, record: Any, answer: Any) -> Any:
        members = record if isinstance(record, dict) else {"SageMakerInput": record}
        return {**members, "SageMakerOutput": answer}


class DataProcessor:
    """Carries out a job's DataProcessing. Raises TrainshedError for settings that could never work."""

    def __init__(self, settings: BatchSettings) -> None:
        processing = settings.processing
        self._input_filter = JsonPath(processing.input_filter)
        self._output_filter = JsonPath(processing.output_filter)
        self._joins = processing.joins
        self._input_type = _media_type(settings.content_type)
        self._answer_type = _media_type(settings.accept) or self._input_type
        self._is_split = settings.split is not SplitType.NONE
        self._reads_input = bool(self._input_filter.steps) or self._joins
        self._reads_answers = bool(self._output_filter.steps) or self._joins
        self._input_format = _Csv() if self._input_type == _CSV else _Json()
        self._answer_format: _Format = _Csv() if self._answer_type == _CSV else _Json()
        self._check(settings)

    def request_body(self, batch: Batch) -> bytes:
        """Return what the model is sent for a batch. Raises BadRecord."""
        if not self._reads_input:
            return batch.body
        body = io.BytesIO()
        for number, text in self._records(batch):
            if self._input_filter.steps:
                record = _parse(self._input_format, text, number, subject="It")
                selected = _select(self._input_filter, record, number, "InputFilter")
                body.write(self._input_format.write(selected))
            else:
                body.write(text)
            body.write(b"\n")
        return body.getvalue()

    def output(self, batch: Batch, answer: bytes) -> bytes:
        """Return what is written for a batch, given the model's answer. Raises BadRecord or AnswersDoNotMatch."""
        if not self._reads_answers:
            return answer
        output = io.BytesIO()
        values = self._joined(batch, answer) if self._joins else self._unjoined(batch, answer)
        for number, value in values:
            selected = _select(self._output_filter, value, number, "OutputFilter")
            output.write(self._answer_format.write(selected))
            output.write(b"\n")
        return output.getvalue()

    def _joined(self, batch: Batch, answer: bytes) -> Iterator[tuple[int, Any]]:
        """Yield each record's number, with the record and its answer as one value."""
        record_count = sum(1 for _ in self._records(batch))
        answer_count = sum(1 for _ in self._answers(answer, record_count))
        if answer_count != record_count:
            raise AnswersDoNotMatch(
                f"The model was sent {record_count:,} records, and the number of its answers is {answer_count:,}.",
                "A join needs one line of output for each line of input, and no header.",
            )
        answers = self._answers(answer, record_count)
        for (number, text), answer_text in zip(self._records(batch), answers, strict=True):
            record = _parse(self._input_format, text, number, subject="It")
            prediction = _parse(self._answer_format, answer_text, number, subject="The model's answer")
            yield number, self._answer_format.join(record, prediction)

    def _unjoined(self, batch: Batch, answer: bytes) -> Iterator[tuple[int, Any]]:
        for number, text in enumerate(self._answers(answer, batch.record_count), batch.first):
            yield number, _parse(self._answer_format, text, number, subject="The model's answer")

    def _records(self, batch: Batch) -> Iterator[tuple[int, bytes]]:
        """Yield each record with its number. Blank lines are skipped, since a model might not answer them."""
        # Records are numbered from 1 in each file, and only a file's start can have the mark.
        body = batch.body.removeprefix(_BYTE_ORDER_MARK) if batch.first == 1 else batch.body
        if self._input_type == _JSON and not self._is_split:
            yield batch.first, body
            return
        for number, line in enumerate(_lines(body), batch.first):
            if line.strip():
                yield number, line

    def _answers(self, answer: bytes, record_count: int) -> Iterator[bytes]:
        if self._answer_type == _JSON and record_count == 1:
            return iter([answer])  # It may be indented over several lines.
        return _lines(answer)

    def _check(self, settings: BatchSettings) -> None:
        if settings.split in (SplitType.RECORD_IO, SplitType.TF_RECORD):
            raise TrainshedError(
                f"DataProcessing cannot read records of SplitType {settings.split.value}.",
                "It works on CSV, JSON and JSON Lines.",
            )
        if self._reads_input:
            _check_filter(self._input_filter, "InputFilter", self._input_type, "ContentType")
        if self._reads_answers:
            _check_filter(self._output_filter, "OutputFilter", self._answer_type, "Accept")
        if self._joins and _media_type(settings.accept) != self._input_type:
            raise TrainshedError("A join needs Accept to be the same as ContentType.", "Set both.")
        if self._joins and settings.assemble_lines != self._is_split:
            raise TrainshedError(
                "A join needs AssembleWith to be the same as SplitType.", "Set both to Line, or neither."
            )


def _check_filter(path: JsonPath, name: str, media_type: str, field: str) -> None:
    """Raise if the filter cannot work on this media type. `name` and `field` are the request's names for the two."""
    if media_type not in (_CSV, _JSON, *_JSON_LINES):
        raise TrainshedError(
            f"DataProcessing cannot read data whose {field} is {media_type or 'not set'}.",
            f"Set it to {_CSV}, {_JSON} or {_JSON_LINES[0]}.",
        )
    if media_type == _CSV and not path.fits_csv:
        raise TrainshedError(
            f"The {name} {path.text} cannot select from CSV, whose rows are arrays.",
            "Give the columns' numbers, as in $[0,2:].",
        )


def _media_type(header: str | None) -> str:
    return (header or "").partition(";")[0].strip().lower()


def _lines(text: bytes) -> Iterator[bytes]:
    for line in io.BytesIO(text):
        yield line.removesuffix(b"\n").removesuffix(b"\r")


def _parse(data_format: _Format, text: bytes, number: int, *, subject: str) -> Any:
    """Return the text's value, or raise BadRecord for record `number`. `subject` opens the error's sentence."""
    try:
        return data_format.parse(text)
    except (ValueError, msgspec.DecodeError) as error:
        raise BadRecord(number, f"{subject} cannot be read: {error}.") from None


def _select(path: JsonPath, value: Any, number: int, name: str) -> Any:
    try:
        return path.select(value)
    except NoMatch as error:
        raise BadRecord(number, f"The {name} {path.text} does not fit, since {error.message}.") from None
