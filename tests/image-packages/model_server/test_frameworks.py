"""What the comparison with AWS's answers does not reach."""

import json
import os
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from support.components import program, python_of
from support.model_server import ModelServer, write_script
from support.serving_cases import CASES


def test_a_pytorch_handler_streams_and_workers_differ_in_their_random_numbers(tmp_path):
    script = """
        import os, torch
        from ts.protocol.otf_message_handler import send_intermediate_predict_response

        def model_fn(model_dir):
            return torch.rand(1).item()

        def transform_fn(model, body, content_type, accept, context):
            if body == "die":
                os._exit(1)
            send_intermediate_predict_response(["drew "], context.request_ids, "OK", 200, context)
            return model
    """
    write_script(tmp_path / "model", script)
    with ModelServer(python_of("sdk-v2"), "pytorch", tmp_path, SAGEMAKER_PROGRAM="") as server:
        first = server.wait_until_ready().invoke("")
        server.invoke("die")
        second = server.invoke("")

    assert first.body.startswith(b"drew 0.")
    assert second.status == 200
    assert first.body != second.body


def test_an_old_xgboost_image_answers_on_one_line_and_a_row_without_features_counts(tmp_path):
    CASES["xgboost"].write_model(tmp_path / "model")
    with ModelServer(python_of("xgboost"), "xgboost", tmp_path, TRAINSHED_SERVER_IMAGE_TAG="1.2-1") as server:
        answer = server.wait_until_ready().invoke("0 0:1\n1 0:7\n1", "text/libsvm", "application/json")
        parameters = json.loads(server.request("GET", "/execution-parameters").body)

    low, high, _ = map(float, answer.body.split(b","))
    assert low < 0.5 < high
    assert answer.content_type == "text/csv; charset=utf-8"
    assert (parameters["BatchStrategy"], parameters["MaxPayloadInMB"]) == ("MULTI_RECORD", 6)


def test_a_copy_of_shared_libs_into_lib_loads_them_and_leaves_the_machine_alone(tmp_path):
    libraries = tmp_path / "model" / "shared_libs"
    libraries.mkdir(parents=True)
    for name, source, needs in (
        ("z", "int z() { return 7; }", []),
        ("a", "int z(); int a() { return z(); }", ["-lshedz"]),
    ):
        file = f"libshed{name}.so"
        command = [
            program("gcc"),
            "-shared",
            "-fPIC",
            f"-Wl,-soname,{file}",
            "-o",
            file,
            "-xc",
            "-",
            "-L.",
            *needs,
        ]
        subprocess.run(command, input=source, text=True, cwd=libraries, check=True)
    script = """
        import ctypes, pathlib, shutil, sys

        def refuse_writes(event, arguments):
            assert event != "shutil.copytree"

        def model_fn(model_dir):
            sys.addaudithook(refuse_writes)  # Should the server fail to step in, /lib is still safe.
            shutil.copytree(pathlib.Path(model_dir, "shared_libs"), "/lib", dirs_exist_ok=True)
            return ctypes.CDLL("libsheda.so")

        def transform_fn(model, body, content_type, accept):
            return str(model.a())
    """
    write_script(tmp_path / "model", script)
    with ModelServer(python_of("xgboost"), "xgboost", tmp_path, SAGEMAKER_PROGRAM="inference.py") as server:
        assert server.wait_until_ready().invoke("").body == b"7"


@pytest.mark.full
def test_a_model_from_the_hub(tmp_path):
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("HF_") or "CERT" in name or "CA_B" in name
    }
    variables["HF_MODEL_ID"] = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    with ModelServer(python_of("inference"), "huggingface", tmp_path, **variables) as server:
        answer = server.wait_until_ready().invoke('{"inputs": ["A wonderful film.", "A dull film."]}')

    assert [each["label"] for each in json.loads(answer.body)] == ["POSITIVE", "NEGATIVE"]


SAVING = """
import tensorflow as tf

def save(folder, function, **inputs):
    module = tf.Module()
    module.factor = tf.Variable(float(folder[-1]))
    traced = tf.function(lambda **values: function(module.factor, **values)).get_concrete_function(**inputs)
    tf.saved_model.save(module, folder, signatures=traced)

for version in "12":
    save(f"a/{version}", lambda factor, x: {"y": x * factor}, x=tf.TensorSpec([None, 2], name="x"))
save(
    "b/1",
    lambda factor, text, count: {"text_bytes": text, "next": count + 1},
    text=tf.TensorSpec([None], tf.string, name="text"),
    count=tf.TensorSpec([None], tf.int32, name="count"),
)
"""
ATTRIBUTES = "X-Amzn-SageMaker-Custom-Attributes"


@pytest.fixture
def saved_models(tmp_path):
    (tmp_path / "model").mkdir()
    subprocess.run([python_of("heavy"), "-c", SAVING], cwd=tmp_path / "model", check=True)
    return tmp_path


@pytest.mark.full
def test_tensorflow_without_a_script(saved_models):
    def ask(body, content_type="application/json", attributes=""):
        answer = server.invoke(body, content_type, **{ATTRIBUTES: attributes})
        return json.loads(answer.body) if answer.status == 200 else answer.status

    with ModelServer(python_of("heavy"), "tensorflow", saved_models) as server:
        answer = server.wait_until_ready().invoke("[0.1, 2]")

        assert answer.body == b'{\n    "predictions": [[0.2, 4.0]\n    ]\n}'
        for body, content_type in [
            ("[[1, 2], [3, 4]]", "application/json"),
            ('{"instances": [{"x": [1, 2]}, {"x": [3, 4]}]}', "application/json"),
            ("[1, 2]\n[3, 4]\n", "application/jsonlines"),
            ("1,2\n3,4\n", "text/csv"),
        ]:
            assert ask(body, content_type) == {"predictions": [[2, 4], [6, 8]]}
        assert ask('{"inputs": [[1, 2]]}', attributes="tfs-model-version=1") == {"outputs": [[1, 2]]}
        assert ask('{"text": {"b64": "/wA="}, "count": 1}', attributes="tfs-model-name=b") == {
            "predictions": [{"next": 2, "text_bytes": {"b64": "/wA="}}]
        }
        assert ask('{"text": "a", "count": 1.5}', attributes="tfs-model-name=b") == 400
        assert ask("[1, 2, 3]") == 400
        assert ask("[1, 2]", attributes="tfs-model-name=c") == 404
        assert ask("", "image/png") == 415


@pytest.mark.full
def test_tensorflow_handlers_reach_the_model_through_the_rest_port(saved_models: Path):
    script = """
        import json

        def input_handler(stream, context):
            return json.dumps({"instances": [[float(word) for word in stream.read().split()]]})

        def output_handler(response, context):
            return json.dumps([response.json()["predictions"], context.rest_uri]), context.accept_header
    """
    write_script(saved_models / "model", script)
    with ModelServer(python_of("heavy"), "tensorflow", saved_models) as server:
        predictions, uri = json.loads(server.wait_until_ready().invoke("1 2", "text/plain").body)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        metadata = json.load(opener.open(uri.replace(":predict", "/metadata")))

        assert predictions == [[2, 4]]
        assert "serving_default" in metadata["metadata"]["signature_def"]["signature_def"]
        assert server.invoke("1 2 3", "text/plain").status == 500
        with pytest.raises(urllib.error.HTTPError, match="404"):
            opener.open(uri.replace(uri.split("/")[3], "guess"), b'{"instances": [[1, 2]]}')
