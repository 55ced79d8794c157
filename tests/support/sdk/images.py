"""The images that the two SDKs can name, read from their own tables."""

import json
from pathlib import Path

from support.components import python_of

TABLES = (
    *("sklearn", "xgboost", "tensorflow", "autogluon"),
    *("pytorch", "pytorch-amzn2023", "pytorch-neuron", "pytorch-smp", "pytorch-training-compiler"),
    *("huggingface", "huggingface-neuronx", "huggingface-training-compiler"),
)


def training_images():
    return _images(TABLES, "training")


def inference_images():
    return _images(("sklearn", "xgboost", "pytorch", "tensorflow", "huggingface"), "inference")


def _images(tables, scope):
    """Return each image's repository and tag, as the SDKs put them together."""
    names = set()
    for sdk in ("sdk-v2", "sdk-v3"):
        (site,) = Path(python_of(sdk)).parent.parent.glob("lib/*/site-packages/sagemaker")
        folder = site / "image_uri_config" if sdk == "sdk-v2" else site / "core/image_uri_config"
        for path in folder.iterdir():
            if path.stem in tables:
                table = json.loads(path.read_text())
                names.update(_names(table.get(scope, table)))
    return sorted(names)


def _names(table):
    for version, entry in table["versions"].items():
        aliases = [alias for alias, full in table.get("version_aliases", {}).items() if full == version]
        if "repository" in entry:
            for prefix in [version, *aliases]:
                yield from _tags(table, entry, entry.get("tag_prefix", prefix))
            continue
        for key, variant in entry.items():
            if key.startswith("py") and key[2].isdigit():  # One repository for each Python.
                yield from _tags(table, {**variant, "py_versions": [key]}, version)
            elif key != "version_aliases":  # One image for each framework under transformers.
                backend_version = key.removeprefix("pytorch").removeprefix("tensorflow")
                yield from _tags(table, variant, f"{backend_version}-transformers{version}")


def _tags(table, entry, prefix):
    for processor in entry.get("processors") or table.get("processors") or [None]:
        suffix = entry.get("container_version", {}).get(processor)
        for python in entry.get("py_versions") or [None]:
            words = [prefix, suffix] if "amzn2023" in (suffix or "") else [prefix, processor, python, suffix]
            yield f"{entry['repository']}:{'-'.join(filter(None, words))}"
