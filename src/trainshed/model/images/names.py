"""What the name of an AWS image says about its content.

For example, `pytorch-training:2.6-gpu-py312` has PyTorch 2.6 for GPUs on Python 3.12. The part before the colon is the
repository, and the rest is the tag. `parse_image` returns these facts as an `ImageInfo`.
"""

import re

from trainshed.model.record import Record

NO_IMAGE = "trainshed"  # What our own client sends when the user names none.

_PYTORCH_MODULE = "sagemaker_pytorch_container.training:main"
_TENSORFLOW_MODULE = "sagemaker_tensorflow_container.training:main"
_MXNET_MODULE = "sagemaker_mxnet_container.training:main"


class Framework(Record, frozen=True, kw_only=True):
    """A framework for which AWS publishes training images."""

    package: str  # The name that installs it.
    other_names: tuple[str, ...] = ()  # Distributions that provide the same modules.
    # For tags that name no Python. ("1.2", "3.9") means that the images have Python 3.9 from version 1.2 on.
    pythons: tuple[tuple[str, str], ...] = ()
    training_module: str | None = None  # The image's SAGEMAKER_TRAINING_MODULE.


FRAMEWORKS = {
    "scikit-learn": Framework(
        package="scikit-learn",
        pythons=(("0", "3.7"), ("1.0", "3.8"), ("1.2", "3.9"), ("1.4", "3.10"), ("1.9", "3.12")),
        training_module="sagemaker_sklearn_container.training:main",
    ),
    "xgboost": Framework(
        package="xgboost",
        other_names=("xgboost-cpu",),
        pythons=(("0", "3.7"), ("1.5", "3.8"), ("1.7", "3.9"), ("3.0", "3.10"), ("3.2", "3.12")),
        training_module="sagemaker_xgboost_container.training:main",
    ),
    "pytorch": Framework(
        package="torch",
        pythons=(
            ("0", "3.6"),
            ("1.9", "3.8"),
            ("1.13", "3.9"),
            ("2.0", "3.10"),
            ("2.3", "3.11"),
            ("2.6", "3.12"),
            ("2.10", "3.13"),
            ("2.11", "3.12"),
        ),
        training_module=_PYTORCH_MODULE,
    ),
    "tensorflow": Framework(
        package="tensorflow",
        other_names=(
            "tensorflow-cpu",
            "tensorflow-gpu",
            "tensorflow-macos",
            "tensorflow-aarch64",
            "tf-nightly",
        ),
        pythons=(
            ("0", "3.6"),
            ("2.2", "3.7"),
            ("2.6", "3.8"),
            ("2.8", "3.9"),
            ("2.12", "3.10"),
            ("2.19", "3.12"),
        ),
        training_module=_TENSORFLOW_MODULE,
    ),
    "mxnet": Framework(
        package="mxnet",
        other_names=("mxnet-mkl", "mxnet-cu102", "mxnet-cu110", "mxnet-cu112", "mxnet-cu117"),
        pythons=(("0", "3.6"),),
        training_module=_MXNET_MODULE,
    ),
    "huggingface": Framework(package="transformers"),
    "autogluon": Framework(package="autogluon", training_module=_PYTORCH_MODULE),
    "spark": Framework(package="pyspark", pythons=(("0", "3.7"), ("3.2", "3.9"))),
    "ray": Framework(package="ray", pythons=(("0", "3.6"),)),
    "coach": Framework(package="rl-coach", pythons=(("0", "3.6"),)),
}

# The framework that each word in the name of a reinforcement learning (RL) image stands for.
_BACKENDS = {
    "pytorch": "pytorch",
    "torch": "pytorch",
    "tensorflow": "tensorflow",
    "tf": "tensorflow",
    "mxnet": "mxnet",
}
_VERSION = r"(\d{1,4}(?:\.\d{1,4}){0,2})"
# A pattern for the repository, which is the part of an image's name before the tag, and its framework.
_REPOSITORIES = (
    (r"sagemaker-scikit-learn", "scikit-learn"),
    (r"sagemaker-xgboost", "xgboost"),
    (r"pytorch(-trcomp)?-training(-arm64|-neuronx?)?", "pytorch"),
    (r"sagemaker-pytorch|smdistributed-modelparallel", "pytorch"),
    (r"tensorflow-training|sagemaker-tensorflow(-scriptmode)?", "tensorflow"),
    (r"mxnet-training|sagemaker-mxnet", "mxnet"),
    (r"huggingface-(pytorch|tensorflow)-(trcomp-)?training(-neuronx?)?", "huggingface"),
    (r"sagemaker-spark-processing", "spark"),
    (r"autogluon-training", "autogluon"),
    (r"sagemaker-rl-(ray-container|coach-container|tensorflow|mxnet)", "rl"),
    (r"sagemaker-base-python(-\d+)?", "python"),
)
# The images that only serve. Those of scikit-learn and XGBoost both train and serve.
_INFERENCE_REPOSITORIES = (
    (r"pytorch-inference(-arm64|-graviton|-neuronx?)?", "pytorch"),
    (r"tensorflow-inference(-arm64|-graviton|-neuronx?)?|sagemaker-tensorflow-serving", "tensorflow"),
    (r"huggingface-(pytorch|tensorflow)-inference(-neuronx?)?", "huggingface"),
)


class ImageInfo(Record, frozen=True, kw_only=True):
    """What an image's name says of its content."""

    framework: str | None = None  # A key of FRAMEWORKS, "python" for the base image, None when unknown.
    version: str | None = None
    python: str | None = None  # major.minor
    gpu: bool = False
    neuron: bool = False  # It is made for AWS's Trainium chips.
    inference_only: bool = False
    backend: str | None = None  # The framework that HuggingFace or an RL toolkit runs on.
    backend_version: str | None = None

    @property
    def is_known(self) -> bool:
        """Whether the name says what is inside. A digest, or a tag such as `latest`, does not."""
        return bool(self.version) or self.framework == "python"

    @property
    def parts(self) -> list[tuple[Framework, str | None]]:
        """The frameworks in the image with their versions, the main one first."""
        named = ((self.framework, self.version), (self.backend, self.backend_version))
        return [(FRAMEWORKS[name], version) for name, version in named if name and name in FRAMEWORKS]

    @property
    def training_module(self) -> str | None:
        """The image's SAGEMAKER_TRAINING_MODULE. An image with a backend has the backend's."""
        if not self.parts:
            return None
        framework, _version = self.parts[-1]
        return framework.training_module


def repository_and_tag(image: str) -> tuple[str, str]:
    """Return NAME and TAG of `REGISTRY/NAME:TAG@DIGEST`. The tag is "" if the image has none."""
    without_digest = image.partition("@")[0]
    without_registry = without_digest.rpartition("/")[2]
    repository, _, tag = without_registry.partition(":")
    return repository, tag


def parse_image(name: str) -> ImageInfo:
    """Read an image's name. The registry is ignored, so that a mirror's copy counts too."""
    repository, tag = repository_and_tag(name)
    framework = _framework_of(repository, tag)
    gpu = any(re.fullmatch(r"gpu|cu\d+", word) for word in tag.split("-"))
    python = _python_of(repository, tag)
    if framework is None or framework == "python":
        return ImageInfo(framework=framework, python=python, gpu=gpu)
    version = _find(f"^{_VERSION}", tag)
    backend = backend_version = None
    if framework == "huggingface":
        # In `huggingface-pytorch-training:2.5.1-transformers4.49.0-gpu`, the tag starts with the backend's version.
        backend = repository.split("-")[1]
        backend_version = version
        version = _find(f"transformers{_VERSION}", tag)
    elif framework == "rl":
        # These look like `sagemaker-rl-ray-container:ray-1.6.0-torch-cpu` or `sagemaker-rl-mxnet:coach0.11.0-gpu`.
        framework = "coach" if "coach" in repository + tag else "ray"
        version = _find(f"^(?:ray|coach)-?{_VERSION}", tag)
        backend = next(
            (_BACKENDS[word] for word in f"{repository}-{tag}".split("-") if word in _BACKENDS), None
        )
    if python is None and version is not None:
        python = _usual_python(FRAMEWORKS[framework], version)
    return ImageInfo(
        framework=framework,
        version=version,
        python=python,
        gpu=gpu,
        neuron="neuron" in repository,
        inference_only=any(re.fullmatch(pattern, repository) for pattern, _ in _INFERENCE_REPOSITORIES),
        backend=backend,
        backend_version=backend_version,
    )


def release(version: str) -> tuple[int, ...]:
    """Return a version's leading numbers: (2, 3, 0) for "2.3.0+cpu"."""
    numbers = _find(r"^(\d+(?:\.\d+)*)", version)
    return tuple(map(int, numbers.split("."))) if numbers else ()


def _framework_of(repository: str, tag: str) -> str | None:
    # AWS's newest images are in a repository named just `pytorch`. Others use that name too, so the tag decides.
    if repository == "pytorch" and "-amzn2023" in tag:
        return "pytorch"
    known = (*_REPOSITORIES, *_INFERENCE_REPOSITORIES)
    return next((family for pattern, family in known if re.fullmatch(pattern, repository)), None)


def _usual_python(framework: Framework, version: str) -> str | None:
    """Return the Python that AWS's images have at this version of a framework, or None if that is not known."""
    reached = [python for since, python in framework.pythons if release(since) <= release(version)]
    return reached[-1] if reached else None


def _python_of(repository: str, tag: str) -> str | None:
    """Return the Python that the name spells out: "3.12" for `-py312`, "2.7" for `-py2`, and None for `-py3`."""
    if re.search(r"-py27?(-|$)", tag):
        return "2.7"
    minor = _find(r"-py3(\d{1,2})(?:-|$)", tag) or _find(r"base-python-3(\d{1,2})$", repository)
    return f"3.{minor}" if minor else None


def _find(pattern: str, text: str) -> str | None:
    """Return the first group of the pattern's first match, or None."""
    found = re.search(pattern, text)
    return found[1] if found else None
