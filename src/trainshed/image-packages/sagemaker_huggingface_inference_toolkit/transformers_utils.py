"""Makes a `transformers` pipeline, the callable that turns inputs into predictions, for a model's folder.

This stands in for the module of this name in AWS's Hugging Face inference image. A task, such as `fill-mask`,
tells the library what kind of prediction to make.
"""

from __future__ import annotations

import json
import os
from typing import Any

from transformers import pipeline

# Each task, with the endings of the names of its architectures, as in BertForMaskedLM. The first match counts.
_TASKS = (
    ("table-question-answering", ("TapasForQuestionAnswering",)),
    ("question-answering", ("ForQuestionAnswering",)),
    ("text-classification", ("ForSequenceClassification",)),
    ("token-classification", ("ForTokenClassification",)),
    ("multiple-choice", ("ForMultipleChoice",)),
    ("fill-mask", ("ForMaskedLM",)),
    ("text-generation", ("ForCausalLM", "GPT2LMHeadModel")),
    (
        "text2text-generation",
        ("ForConditionalGeneration", "MTModel", "EncoderDecoderModel", "T5WithLMHeadModel"),
    ),
)


def infer_task_from_model_architecture(model_config_path: str, architecture_index: int = 0) -> str:
    with open(model_config_path, encoding="utf-8") as file:
        # The fallback matches no task, and completes the sentence of the error below.
        architectures = json.load(file).get("architectures") or ["model that names no architecture"]
    architecture = architectures[architecture_index]
    for task, endings in _TASKS:
        if architecture.endswith(endings):
            return task
    raise ValueError(
        f"The task of a {architecture} is not known. Set HF_TASK in the model's environment, for example to"
        " feature-extraction."
    )


def get_pipeline(task: str, device: int, model_dir: str, **options: Any) -> Any:
    """Return the pipeline. `device` is a GPU's number, or -1 for the CPU."""
    if task == "text-to-image":
        return _text_to_image(model_dir, device)
    if os.environ.get("HF_TRUST_REMOTE_CODE", "").lower() in ("true", "t", "yes", "y", "on", "1"):
        options["trust_remote_code"] = True
    return pipeline(task, model=str(model_dir), device=device, **options)


def _text_to_image(model_dir: str, device: int) -> Any:
    """Return a function that makes one image from a prompt."""
    import diffusers
    import torch

    if device < 0:
        diffusion = diffusers.DiffusionPipeline.from_pretrained(model_dir)
    else:
        dtype = torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float16
        diffusion = diffusers.DiffusionPipeline.from_pretrained(model_dir, torch_dtype=dtype).to(
            f"cuda:{device}"
        )

    def make_image(prompt: str, **parameters: Any) -> Any:
        return diffusion(prompt, **{**parameters, "num_images_per_prompt": 1}).images[0]

    return make_image
