"""Serves a model as the XGBoost image does when it has no script.

A request is read into a matrix, `boosters.py` predicts, and the answer is written in the type that the client accepts.
The answer's form also depends on the image's age, and on whether it serves a transform job or several models.
"""

from __future__ import annotations

import json
import os
from typing import Any

import scipy.sparse
import xgboost
from _trainshed_readers.table import CSV as CSV_FORMAT
from _trainshed_readers.table import LIBSVM, RECORDIO_PROTOBUF
from _trainshed_xgboost.versions import parse_version
from sagemaker_containers import _encoders
from sagemaker_xgboost_container import encoder
from sagemaker_xgboost_container.data_utils import get_content_type

from _trainshed_server.frameworks import Framework, Model
from _trainshed_server.frameworks.xgboost.boosters import Boosters
from _trainshed_server.frameworks.xgboost.selected_fields import (
    JSON_LINES,
    PROTOBUF,
    encode_fields,
    select_fields,
)
from _trainshed_server.messages import (
    CSV,
    JSON,
    Request,
    Response,
    as_bytes,
    describe,
    json_response,
    log_failure,
    text_response,
)
from _trainshed_server.settings import Settings

_ACCEPTS = (CSV, JSON, JSON_LINES, PROTOBUF)
_FIRST_TAG_WITH_ROWS = (1, 2, 2)  # Earlier images have no ensembles, and answer with one line of CSV.
_MIB = 1024 * 1024


class _BuiltIn(Framework):
    def load(self, settings: Settings, model_dir: str, worker_number: int) -> Model:
        return _BuiltInModel(settings, model_dir, settings.workers or self.default_workers())


class _BuiltInModel(Model):
    def __init__(self, settings: Settings, model_dir: str, workers: int) -> None:
        self._settings = settings
        self._workers = workers
        tag = parse_version(settings.image_tag)
        self._is_old = bool(tag) and tag < _FIRST_TAG_WITH_ROWS  # An image with no version counts as new.
        is_ensemble = os.environ.get("SAGEMAKER_INFERENCE_ENSEMBLE", "true") == "true" and not self._is_old
        self._boosters = Boosters(model_dir, is_ensemble=is_ensemble)
        # This names the fields of each row of the answer, such as "predicted_label,probability".
        selection = os.environ.get("SAGEMAKER_INFERENCE_OUTPUT", "").replace(" ", "").lower()
        self._fields = selection.split(",") if selection else []

    def execution_parameters(self) -> Response:
        payload_mb = int(os.environ.get("MAX_CONTENT_LENGTH", 6 * _MIB)) // _MIB
        return json_response(
            {
                "MaxConcurrentTransforms": self._workers,
                "BatchStrategy": "MULTI_RECORD",
                "MaxPayloadInMB": payload_mb,
            }
        )

    def invoke(self, request: Request) -> Response:
        if not request.body:
            return Response(status=204)
        try:
            data_format = get_content_type(request.header("Content-Type") or None)
            matrix = _read(request.body, data_format)
        except Exception as error:
            return _refusal(request, error, 415)
        try:
            predictions = self._boosters.predict(matrix, is_libsvm=data_format == LIBSVM).tolist()
        except Exception as error:
            return _refusal(request, error, 400)
        try:
            accept = self._accept(request)
        except ValueError as error:
            return _refusal(request, error, 406)
        content_type = f"{accept}; charset=utf-8" if accept.startswith("text/") else accept
        return Response(as_bytes(self._encode(predictions, accept)), content_type)

    def _accept(self, request: Request) -> str:
        """Return the answer's type. Raises ValueError for one that the image does not know."""
        settings = self._settings
        ignores_accept = self._is_old and not self._fields and not settings.is_multi_model
        if ignores_accept:
            return CSV
        default = settings.default_accept or (JSON if settings.is_multi_model else CSV)
        accept = request.accept(default).partition(";")[0].strip().lower()
        if accept == "*/*":
            return default
        if accept not in _ACCEPTS:
            raise ValueError(f"The answer cannot be {accept}. Ask for one of {', '.join(_ACCEPTS)}.")
        return accept

    def _encode(self, predictions: list[Any], accept: str) -> str | bytes:
        settings = self._settings
        boosters = self._boosters
        if self._fields:
            rows = [
                select_fields(each, self._fields, boosters.objective, boosters.class_count)
                for each in predictions
            ]
            return encode_fields(rows, self._fields, accept, is_batch=settings.is_batch)
        if settings.is_batch:
            return "".join(f"{each}\n" for each in predictions)
        if accept == JSON and settings.is_multi_model:
            return json.dumps(predictions)
        if accept == JSON:
            return json.dumps({"predictions": [{"score": each} for each in predictions]})
        if accept in (JSON_LINES, PROTOBUF):
            raise ValueError(
                f"The answer can be {accept} only if SAGEMAKER_INFERENCE_OUTPUT selects its fields."
            )
        if self._is_old or settings.is_multi_model:
            return ",".join(map(str, predictions))
        return _encoders.encode(predictions, accept)


def _refusal(request: Request, error: Exception, status: int) -> Response:
    log_failure(request)
    return text_response(describe(error), status)


def _read(body: bytes, data_format: str) -> Any:
    if data_format == CSV_FORMAT:
        return encoder.csv_to_dmatrix(body.strip(), float)
    if data_format == LIBSVM:
        return _read_libsvm(body.strip().decode())
    if data_format == RECORDIO_PROTOBUF:
        return encoder.recordio_protobuf_to_dmatrix(body)
    raise ValueError(f"A request cannot be {data_format}. Send CSV, LIBSVM or RecordIO-protobuf.")


def _read_libsvm(text: str) -> Any:
    """Return a row for each line. Labels may be there or not, and an index means what it does in training."""
    lines = text.split("\n")
    rows = []
    columns = []
    values = []
    for row, line in enumerate(lines):
        for word in line.split():
            column, colon, value = word.partition(":")
            if colon:
                rows.append(row)
                columns.append(int(column))
                values.append(float(value))
    if not values:
        raise ValueError(
            "The request has no INDEX:VALUE pair. If it is CSV, set its content type to text/csv."
        )
    return xgboost.DMatrix(
        scipy.sparse.csr_matrix((values, (rows, columns)), shape=(len(lines), max(columns) + 1))
    )


FRAMEWORK = _BuiltIn()  # `frameworks/__init__.py` looks this up by name.
