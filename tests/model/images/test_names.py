import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.model.images.names import FRAMEWORKS, parse_image

REGISTRY = "763104351884.dkr.ecr.us-east-1.amazonaws.com/"


@pytest.mark.parametrize(
    ("name", "framework", "version", "python", "gpu", "backend"),
    [
        ("sagemaker-scikit-learn:1.2-1-cpu-py3", "scikit-learn", "1.2", "3.9", False, None),
        ("sagemaker-scikit-learn:0.20.0-cpu-py3", "scikit-learn", "0.20.0", "3.7", False, None),
        ("sagemaker-scikit-learn:1.4-2-py312-cpu-py3", "scikit-learn", "1.4", "3.12", False, None),
        ("sagemaker-xgboost:1.7-1", "xgboost", "1.7", "3.9", False, None),
        ("pytorch-training:2.3-cpu-py311", "pytorch", "2.3", "3.11", False, None),
        (
            "pytorch-training:2.0.1-gpu-py310-cu118-ubuntu20.04-sagemaker",
            "pytorch",
            "2.0.1",
            "3.10",
            True,
            None,
        ),
        ("pytorch-training@sha256:0123", "pytorch", None, None, False, None),
        ("tensorflow-training:2.16-cpu-py310", "tensorflow", "2.16", "3.10", False, None),
        ("mxnet-training:1.9.0-gpu-py38", "mxnet", "1.9.0", "3.8", True, None),
        (
            "huggingface-pytorch-training:2.5.1-transformers4.49.0-gpu-py311-cu124-ubuntu22.04",
            *("huggingface", "4.49.0", "3.11", True, "pytorch"),
        ),
        ("sagemaker-rl-ray-container:ray-1.6.0-torch-cpu-py36", "ray", "1.6.0", "3.6", False, "pytorch"),
        ("sagemaker-rl-coach-container:coach-1.0.0-tf-cpu-py3", "coach", "1.0.0", "3.6", False, "tensorflow"),
        ("sagemaker-rl-mxnet:coach0.11.0-gpu-py3", "coach", "0.11.0", "3.6", True, "mxnet"),
        ("sagemaker-base-python-310:1.0", "python", None, "3.10", False, None),
        ("my-pytorch-training:2.3", None, None, None, False, None),
    ],
)
def test_an_images_name_tells_what_it_holds(name, framework, version, python, gpu, backend):
    image = parse_image(REGISTRY + name)

    assert (image.framework, image.version, image.python) == (framework, version, python)
    assert (image.gpu, image.backend) == (gpu, backend)


def test_a_registrys_port_is_not_taken_for_a_tag():
    assert parse_image("mirror:5000/team/pytorch-training:2.3-cpu-py311").version == "2.3"


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from(["sagemaker-xgboost:", "sagemaker-rl-mxnet:", "huggingface-pytorch-training:"]), st.text()
)
def test_any_tag_of_a_known_repository_gives_a_framework(repository, tag):
    assert parse_image(repository + tag.replace("/", "")).framework in FRAMEWORKS
