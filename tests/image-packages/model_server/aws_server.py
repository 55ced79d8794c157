"""Answers requests with AWS's own code, without its web servers. It runs in an environment that has that code.

It reads a pickle of the framework and the requests from stdin, and writes one of the answers to the named file.
"""

import collections.abc
import importlib
import json
import os
import pickle
import sys
from unittest import mock

MODEL_DIR = os.path.join(os.environ["SAGEMAKER_BASE_DIR"], "model")
CONTAINERS = {"scikit-learn": "sagemaker_sklearn_container", "xgboost": "sagemaker_xgboost_container"}


def through_flask(container, requests):
    import werkzeug.test
    import werkzeug.wrappers

    sys.modules[f"{container}.serving_mms"] = mock.MagicMock()  # It starts Java.
    application = importlib.import_module(f"{container}.serving").main
    client = werkzeug.test.Client(application, werkzeug.wrappers.BaseResponse)
    for body, headers in requests:
        response = client.post("/invocations", data=body, headers=headers)
        yield response.status_code, response.headers.get("Content-Type"), response.data


def through_handler_service(service, requests):
    """Call a handler as Multi Model Server's worker does. TorchServe's is a copy of it."""
    from mms.context import Context, RequestProcessor
    from mms.service import PredictionException

    os.chdir(MODEL_DIR)
    context = Context("model", MODEL_DIR, None, 1, None, "1")
    context.metrics = mock.MagicMock()
    service.initialize(context)
    for body, headers in requests:
        context.request_processor = [RequestProcessor(headers)]
        try:
            (result,) = service.handle([{"body": bytearray(body)}], context)
        except PredictionException as error:
            yield error.error_code, None, b""
            continue
        if not isinstance(result, (str, bytes)):
            result = json.dumps(result, indent=2)
        content = result.encode() if isinstance(result, str) else result
        yield context.get_response_status(0)[0], context.get_response_content_type(0), content


def answers(framework, requests):
    if framework == "huggingface":
        from sagemaker_huggingface_inference_toolkit.handler_service import HuggingFaceHandlerService

        return through_handler_service(HuggingFaceHandlerService(), requests)
    if framework in CONTAINERS and "SAGEMAKER_MULTI_MODEL" not in os.environ:
        return through_flask(CONTAINERS[framework], requests)
    package = CONTAINERS.get(framework, "sagemaker_pytorch_serving_container")
    return through_handler_service(
        importlib.import_module(f"{package}.handler_service").HandlerService(), requests
    )


if __name__ == "__main__":
    collections.Mapping = collections.abc.Mapping  # sagemaker_containers is older than Python 3.10.
    sys.path.insert(0, os.path.join(MODEL_DIR, "code"))
    os.environ["SM_MODEL_DIR"] = MODEL_DIR
    with open(sys.argv[1], "wb") as file:
        pickle.dump(list(answers(*pickle.load(sys.stdin.buffer))), file)
