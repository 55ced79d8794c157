"""Loads SavedModels, and answers the paths of TensorFlow Serving's REST API.

`handlers.py` uses it in place of TensorFlow Serving itself, which is the server in AWS's image.
"""

from __future__ import annotations

import os
import re
from typing import Any

import numpy
import tensorflow
from google.protobuf.json_format import MessageToDict

from _trainshed_server.frameworks.tensorflow import tensor_json
from _trainshed_server.messages import JSON, Response, json_response

# TensorFlow Serving's paths, such as `/v1/models/half:predict` and `/v1/models/half/versions/2/metadata`.
_PATH = re.compile(r"/v1/models/(?P<name>[^/:]+)(/versions/(?P<version>\d+))?(?P<action>:\w+|/metadata)?")


class RequestRefused(Exception):
    """A request that TensorFlow Serving answers with a 4xx."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.response = json_response({"error": message}, status)


class SavedModels:
    """Each folder NAME/NUMBER with a saved_model.pb, at any depth, is a version of the model NAME."""

    def __init__(self, model_dir: str) -> None:
        self._versions: dict[str, dict[int, _Version]] = {}
        for folder in sorted(folder for folder, _, files in os.walk(model_dir) if "saved_model.pb" in files):
            parent, number = os.path.split(folder)
            if number.isdigit():
                self._versions.setdefault(os.path.basename(parent), {})[int(number)] = _Version(folder)
        if not self._versions:
            raise FileNotFoundError(
                "The model has no SavedModel in a folder whose name is a number. Export it to a folder such as"
                " /opt/ml/model/1, with model.export or tf.saved_model.save."
            )
        self.default_name = os.environ.get("SAGEMAKER_TFS_DEFAULT_MODEL_NAME") or next(iter(self._versions))

    def answer(self, path: str, body: bytes) -> Response:
        """Return the answer to a request of the REST API, or raise RequestRefused."""
        parts = _PATH.fullmatch(path)
        if not parts:
            raise RequestRefused(400, f"The path {path} is not one of TensorFlow Serving's.")
        versions = self._versions.get(parts["name"], {})
        number = int(parts["version"] or max(versions, default=0))
        if number not in versions:
            known = ", ".join(f"{name} {sorted(numbers)}" for name, numbers in self._versions.items())
            raise RequestRefused(404, f"There is no such model or version. There are: {known}.")
        if parts["action"] is None:
            status = {
                "version": str(number),
                "state": "AVAILABLE",
                "status": {"error_code": "OK", "error_message": ""},
            }
            return json_response({"model_version_status": [status]})
        if parts["action"] == "/metadata":
            spec = {"name": parts["name"], "signature_name": "", "version": str(number)}
            metadata = {"signature_def": {"signature_def": versions[number].describe_signatures()}}
            return json_response({"model_spec": spec, "metadata": metadata})
        if parts["action"] != ":predict":
            raise RequestRefused(
                400, f"trainshed serves only the method predict, and not {parts['action'][1:]}."
            )
        try:
            return Response(versions[number].predict(body).encode(), JSON)
        except (ValueError, TypeError, tensorflow.errors.InvalidArgumentError) as error:
            raise RequestRefused(400, str(error)) from error


class _Version:
    """One SavedModel. It runs in a session, as in TensorFlow Serving, whichever TensorFlow saved it."""

    def __init__(self, folder: str) -> None:
        v1 = tensorflow.compat.v1
        config = v1.ConfigProto(allow_soft_placement=True)
        config.gpu_options.allow_growth = True
        self._session = v1.Session(graph=v1.Graph(), config=config)
        with self._session.graph.as_default():
            loaded = v1.saved_model.loader.load(self._session, tags=["serve"], export_dir=folder)
            # A signature is one way to call the model. It names the input and output tensors.
            self._signatures = loaded.signature_def

    def describe_signatures(self) -> dict[str, Any]:
        return {
            name: MessageToDict(each, preserving_proto_field_name=True)
            for name, each in self._signatures.items()
        }

    def predict(self, body: bytes) -> str:
        """Run a JSON request, and return JSON: by rows if it gave `instances`, and else by columns."""
        request = tensor_json.parse_request(body)
        name = request.get("signature_name") or "serving_default"
        if name not in self._signatures:
            raise ValueError(
                f"The model has no signature {name}. It has: {', '.join(sorted(self._signatures))}."
            )
        signature = self._signatures[name]
        feeds = {}
        for key, value in tensor_json.named_inputs(request, list(signature.inputs)).items():
            tensor = signature.inputs[key]
            feeds[tensor.name] = tensor_json.to_array(
                key, value, tensorflow.as_dtype(tensor.dtype).as_numpy_dtype
            )
        fetched = self._session.run(
            {key: signature.outputs[key].name for key in sorted(signature.outputs)}, feeds
        )
        # A lone string comes as bytes, which must not become NumPy's string type, as that drops trailing zero bytes.
        outputs = {
            key: numpy.asarray(value, dtype=object if isinstance(value, bytes) else None)
            for key, value in fetched.items()
        }
        return (
            tensor_json.write_rows(outputs) if "instances" in request else tensor_json.write_columns(outputs)
        )
