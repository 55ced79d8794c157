"""What a script imports, however it was written and saved."""

import pytest

import trainshed
from trainshed.model.plans.imports import imported_modules


@pytest.mark.parametrize(
    "source",
    [
        b"import os\nimport torch\n",
        b"\xef\xbb\xbfimport os\r\nimport torch\r\n",
        b"import os\rimport torch\r",
        b"import os.path as p, torch.nn as nn  # not numpy",
        b"import os; import torch",
        b"import os\nfrom torch.nn \\\n    import(Linear)",
        b"from os import path\ntry: import torch\nexcept ImportError: from . import fallback",
        b"import os\ndef f():\n\tfrom torch.nn import Linear\n\timport os",
        b'"""Data comes\nfrom disk."""\nimport os, torch',
    ],
)
def test_every_form_of_an_import_is_found(source):
    assert imported_modules(source) == ["os", "torch"]


def test_an_estimator_finds_its_framework_after_a_byte_order_mark(shed, tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSHED_HOME", str(shed.home))
    script = tmp_path / "train.py"
    script.write_text("import os, torch", encoding="utf-8-sig")

    request = trainshed.Estimator(script, framework_version="2.6").prepare().request

    assert request["AlgorithmSpecification"]["TrainingImage"].startswith("pytorch-training:2.6")
