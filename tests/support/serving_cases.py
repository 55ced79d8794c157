"""Models and requests, for which our answers are compared with those of AWS's own code."""

import io
import struct
import subprocess
from dataclasses import dataclass, field

import numpy

from support.components import python_of
from support.model_server import write_script

CSV = "text/csv"
JSON = "application/json"
LIBSVM = "text/libsvm"
NPY = "application/x-npy"
PROTOBUF = "application/x-recordio-protobuf"


@dataclass
class Case:
    framework: str
    environment: str  # The one in .envs in which our server runs.
    requests: list[tuple[str | bytes, str, str | None]]  # Each has a body, its type, and the accepted type.
    script: str = ""
    saving: str = ""  # A program that writes the model into its working folder.
    variables: dict[str, str] = field(default_factory=dict)

    def write_model(self, folder):
        folder.mkdir(parents=True)
        if self.script:
            write_script(folder, self.script)
        if self.saving:
            subprocess.run([python_of(self.environment), "-c", self.saving], cwd=folder, check=True)

    @property
    def all_variables(self):
        return {"SAGEMAKER_PROGRAM": "inference.py", **self.variables} if self.script else self.variables

    @property
    def is_multi_model(self):
        return "SAGEMAKER_MULTI_MODEL" in self.variables


def outcome(status, content_type, body):
    """Return what is compared of an answer. The words of an error are our own."""
    return [status, content_type, body.decode("latin-1")] if status == 200 else [status]


def npy(rows, dtype):
    content = io.BytesIO()
    numpy.save(content, numpy.array(rows, dtype))
    return content.getvalue()


def protobuf(*rows):
    """Return records of two float32 features each."""
    opening = b"\x0a\x16\x0a\x06values\x12\x0c\x12\x0a\x0a\x08"
    return b"".join(struct.pack("<II", 0xCED7230A, 24) + opening + struct.pack("<2f", *row) for row in rows)


ARRAYS = [
    *(
        (body, content_type, accept)
        for body, content_type in [
            ("[[1, 2], [0.1, 4]]", JSON),
            ("1,2\n0.1,4\n", CSV),
            (npy([[1, 0.1]], "f4"), NPY),
        ]
        for accept in (JSON, CSV, NPY)
    ),
    ("[[1, 2]]", JSON, None),
    ("[[1, 2]]", JSON, "*/*"),
    ("[[1, 2]]", JSON, "text/html, text/csv"),
    ("[[1, 2]]", JSON, "text/html"),
    ("1,2", CSV, JSON),
    ("1.0,2.0\n0.1,4.0\n", CSV, JSON),
    ("1,2\n3,4", "text/csv; charset=utf-8", JSON),
    ("[[1, 2, 3]]", JSON, JSON),
    ("[[1,", JSON, JSON),
    ("<a/>", "text/xml", JSON),
]
ROWS = [
    *(("1,2\n7,0.5\n", CSV, accept) for accept in (None, JSON, CSV, "application/jsonlines", "text/html")),
    ("7,", "text/csv; charset=utf-8", "TEXT/CSV"),
    ("1;2", CSV, "*/*"),
    ("1 0:7 1:2\n0 0:1", LIBSVM, CSV),
    ("0:7", "text/x-libsvm", JSON),
    (protobuf([1, 2], [7, 0]), PROTOBUF, CSV),
    ("1,2,3,4,5", CSV, CSV),
    ("one,two", CSV, CSV),
    ("[[1, 2]]", JSON, CSV),
    ("", CSV, CSV),
]

LINEAR_MODEL = """
    import numpy
    from sklearn.linear_model import LinearRegression

    def model_fn(model_dir):
        model = LinearRegression().fit([[0, 0], [1, 1]], [0, 1])
        model.coef_, model.intercept_ = numpy.array([0.5, 2.0]), 0.25
        return model
"""
FLASK_RESULTS = """
    from sagemaker_containers.beta.framework import encoders, worker

    def model_fn(model_dir):
        return "the model"

    def transform_fn(model, body, content_type, accept):
        return {
            "arguments": lambda: (repr([model, body, content_type, accept]), "text/plain"),
            "text": lambda: "déjà",
            "bytes": lambda: b"\\x00\\xff",
            "dict": lambda: {"b": [1, 2.5], "a": "é"},
            "pair": lambda: ("1,2", "text/csv"),
            "parts": lambda: (iter(["a", b"b"]), "application/jsonlines"),
            "response": lambda: worker.Response(encoders.encode([[1, 2]], "text/csv"), mimetype="text/csv"),
            "untyped": lambda: worker.Response("{}", "text/csv"),
            "status": lambda: worker.Response("no", status=422),
            "none": lambda: None,
        }[body if isinstance(body, str) else body.decode()]()
"""
TOOLKIT_RESULTS = """
    from sagemaker_inference import decoder, encoder, errors

    calls = []

    def pre_model_fn(model_dir):
        calls.append("before")

    def model_fn(model_dir, context):
        calls.append(context.system_properties["model_dir"] == model_dir)

    def model_warmup_fn(model_dir, model):
        calls.append("after")

    def input_fn(body, content_type, context):
        calls[3:] = [repr(body), content_type, context.get_request_header(0, "Content-Type")]
        return body if isinstance(body, str) else body.decode()

    def predict_fn(data, model):
        if data == "status":
            raise errors.GenericInferenceToolkitError(422, "no")
        return data

    def output_fn(prediction, accept):
        return {
            "arguments": lambda: repr([*calls, accept]),
            "bytes": lambda: b"\\x00\\xff",
            "dict": lambda: {"b": [1, 2.5], "a": "é"},
            "pair": lambda: ("1,2", "text/csv"),
            "helpers": lambda: encoder.encode(decoder.decode("1,2\\n3,4", "text/csv"), "text/csv"),
        }[prediction]()
"""
TORCH_SCRIPT = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False), torch.nn.Dropout())
model[0].weight.data = torch.tensor([[0.5, 0], [0, 2.0]])
torch.jit.script(model).save("scripted.pth")
"""
BOOSTER = """
import os, pickle, numpy, xgboost
rows = numpy.array([[number % 8, number % 3] for number in range(48)])
def train(objective, labels, **settings):
    return xgboost.train({"objective": objective, "nthread": 1, **settings}, xgboost.DMatrix(rows, labels), 2)
def save(booster, name="xgboost-model"):
    booster.save_model("model.ubj")
    os.rename("model.ubj", name)
"""
BINARY = BOOSTER + "save(train('binary:logistic', rows[:, 0] > 3))"
CLASSES = BOOSTER + "save(train('multi:softprob', rows[:, 1], num_class=3))"
PICKLED = BOOSTER + "pickle.dump(train('reg:squarederror', rows[:, 0]), open('xgboost-model', 'wb'))"
FOLDS = (
    BOOSTER + "for fold in (0, 1): save(train('reg:squarederror', rows[:, fold]), f'xgboost-model-{fold}')"
)
BOOSTER_SCRIPT = """
    import xgboost

    def model_fn(model_dir):
        return xgboost.Booster(model_file=f"{model_dir}/xgboost-model")
"""
ALL_FIELDS = {
    "SAGEMAKER_INFERENCE_OUTPUT": "raw_scores, predicted_label,probability,probabilities,labels,odd"
}
MULTI_MODEL = {"SAGEMAKER_MULTI_MODEL": "true"}


def named(*results):
    return [
        ("arguments", "text/plain", CSV),
        *((result, JSON, None) for result in ("arguments", "odd", *results)),
    ]


CASES = {
    "scikit-learn": Case("scikit-learn", "sdk-v2", ARRAYS, LINEAR_MODEL),
    "scikit-learn-results": Case(
        "scikit-learn",
        "sdk-v2",
        named("text", "bytes", "dict", "pair", "parts", "response", "untyped", "status", "none"),
        FLASK_RESULTS,
        variables={"SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT": "text/x-mine"},
    ),
    "scikit-learn-multi-model": Case("scikit-learn", "sdk-v2", ARRAYS, LINEAR_MODEL, variables=MULTI_MODEL),
    "pytorch": Case("pytorch", "sdk-v2", ARRAYS, saving=TORCH_SCRIPT),
    "pytorch-results": Case(
        "pytorch", "sdk-v2", named("bytes", "dict", "pair", "helpers", "status"), TOOLKIT_RESULTS
    ),
    "xgboost-script": Case(
        "xgboost",
        "xgboost",
        [("1,2\n7,", CSV, accept) for accept in (None, CSV, NPY)] + ROWS[9:13],
        BOOSTER_SCRIPT,
        BINARY,
    ),
    "xgboost": Case("xgboost", "xgboost", ROWS, saving=BINARY),
    "xgboost-classes": Case("xgboost", "xgboost", ROWS[:3], saving=CLASSES),
    "xgboost-batch": Case(
        "xgboost", "xgboost", ROWS[:3], saving=CLASSES, variables={"SAGEMAKER_BATCH": "true"}
    ),
    "xgboost-pickled": Case("xgboost", "xgboost", [*ROWS[5:], ("1,2,3", CSV, CSV)], saving=PICKLED),
    "xgboost-folds": Case("xgboost", "xgboost", ROWS[:2], saving=FOLDS),
    "xgboost-fields": Case("xgboost", "xgboost", ROWS[:4], saving=BINARY, variables=ALL_FIELDS),
    "xgboost-fields-of-classes": Case("xgboost", "xgboost", ROWS[:4], saving=CLASSES, variables=ALL_FIELDS),
    "xgboost-field-as-protobuf": Case(
        "xgboost",
        "xgboost",
        [("1,2", CSV, PROTOBUF)],
        saving=CLASSES,
        variables={"SAGEMAKER_INFERENCE_OUTPUT": "probabilities"},
    ),
}

TINY_BERT = """
import torch, transformers
torch.manual_seed(0)
open("vocab.txt", "w").write("\\n".join("[PAD] [UNK] [CLS] [SEP] [MASK] good bad film".split()))
transformers.BertTokenizerFast("vocab.txt").save_pretrained(".")
sizes = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8, vocab_size=8)
config = transformers.BertConfig(**sizes, id2label={0: "négatif", 1: "positif"}, initializer_range=1)
transformers.BertForSequenceClassification(config).save_pretrained(".")
"""
HUGGING_FACE_HOOKS = """
    import datetime, numpy
    from sagemaker_huggingface_inference_toolkit import decoder_encoder

    def model_fn(model_dir, context):
        return context.system_properties["batch_size"]

    def predict_fn(data, model):
        if isinstance(data["inputs"], str):
            return {"model": model, "array": numpy.float32([0.1]), "day": datetime.datetime(2020, 1, 2), **data}
        return data["inputs"]
"""
PIXEL = b"P6 1 1 255 \x01\x02\x03"
# Their numbers depend on the machine, so they are not recorded.
LIVE_CASES = {
    "hugging-face": Case(
        "huggingface",
        "inference",
        [
            *(('{"inputs": ["good film", "bad"]}', JSON, accept) for accept in (None, CSV, "text/html")),
            ('{"inputs": "good", "parameters": {"top_k": 2}}', JSON, JSON),
            ('{"text": "good", "text_pair": "film"}', JSON, JSON),
            ("inputs\ngood film\nbad\n", CSV, JSON),
            ("good film\n", CSV, JSON),
            ('["good"]', JSON, JSON),
            ("good", "text/plain", JSON),
        ],
        saving=TINY_BERT,
    ),
    "hugging-face-hooks": Case(
        "huggingface",
        "inference",
        [
            ('{"inputs": "é"}', JSON, JSON),
            ('{"inputs": NaN}', JSON, JSON),
            ("question,context\nwho,me\n", CSV, CSV),
            *((PIXEL, "image/x-image", accept) for accept in (JSON, "image/png", "image/jpeg", NPY)),
        ],
        HUGGING_FACE_HOOKS,
    ),
}
