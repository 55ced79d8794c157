import pytest

from trainshed.client.serving.handler import find_handler, framework_of, inference_image
from trainshed.model.errors import TrainshedError

HOOK = b"def model_fn(folder): ...\n"


@pytest.mark.parametrize(
    ("training", "serving"),
    [
        ("host/pytorch-training:2.6-gpu-py312", "host/pytorch-inference:2.6-gpu-py312"),
        (
            "huggingface-pytorch-training:2.1.0-transformers4.36.0",
            "huggingface-pytorch-inference:2.1.0-transformers4.36.0",
        ),
        ("my-training/tensorflow-training:2.14-cpu", "my-training/tensorflow-inference:2.14-cpu"),
        ("sagemaker-xgboost:1.7-1", "sagemaker-xgboost:1.7-1"),
        ("my-training:latest", "my-training:latest"),
    ],
)
def test_the_image_that_serves(training, serving):
    assert inference_image(training) == serving


@pytest.mark.parametrize(
    ("scripts", "framework", "handler"),
    [
        ({"train.py": HOOK, "inference.py": b""}, "pytorch", "inference.py"),
        ({"train.py": b"from serve import input_fn, model_fn", "serve.py": HOOK}, "pytorch", "train.py"),
        ({"train.py": b"# no model_fn here", "serve.py": HOOK}, "pytorch", "serve.py"),
        ({"train.py": b""}, "xgboost", None),
        ({"train.py": HOOK}, "tensorflow", None),
    ],
)
def test_the_handler_of_a_job(scripts, framework, handler):
    assert find_handler(scripts, "train.py", framework) == handler


def test_two_handlers_are_not_chosen_between():
    with pytest.raises(TrainshedError, match=r"a\.py, b\.py"):
        find_handler({"train.py": b"", "a.py": HOOK, "b.py": HOOK}, "train.py", "pytorch")


def test_a_framework_comes_before_those_that_it_builds_on():
    assert framework_of([b"import sklearn, torch", b"from transformers import pipeline"]) == "huggingface"
    assert framework_of([b"import lightgbm"]) == "scikit-learn"
