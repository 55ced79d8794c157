"""Models for tests: one with its own `serve`, which starts at once, and the requests that create them."""

import io
import sys
import tarfile
import textwrap

from support.shed import BUCKET, ROLE, unique

OWN_IMAGE = "example.invalid/own-server:1"
SKLEARN_IMAGE = "683313688378.dkr.ecr.us-east-1.amazonaws.com/sagemaker-scikit-learn:1.2-1-cpu-py3"
OWN_IMAGE_MAPPING = f'[[images]]\npattern = "{OWN_IMAGE}"\ninterpreter = "{sys.executable}"\n'
OWN_VARIABLES = {"PATH": "/opt/ml/model/bin"}
LINES = {"ContentType": "text/csv", "SplitType": "Line"}
AS_LINES = {"Accept": "text/csv", "AssembleWith": "Line"}

# A model's code replaces `answer`, `ping` or `PARAMETERS`. An answer is a body, or a status and a body.
SERVE = """#!{python}
import json, os, signal, sys, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PARAMETERS = None
def ping(): return 200
def answer(body, headers): return body

{code}

class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/ping":
            self.send(ping(), b"")
        else:
            self.send(200 if PARAMETERS else 404, json.dumps(PARAMETERS).encode())

    def do_POST(self):
        if self.headers["Transfer-Encoding"] == "chunked":
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            body = self.rfile.read(int(self.headers["Content-Length"]))
        result = answer(body, self.headers)
        self.send(*(result if isinstance(result, tuple) else (200, result)))

    def send(self, status, body):
        self.send_response_only(status)
        self.send_header("Content-Type", os.environ.get("ANSWER_TYPE", "text/csv"))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

port = int(os.environ.get("SAGEMAKER_BIND_TO_PORT", 8080))
ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
"""


def serve_program(code="", python="/usr/bin/env python"):
    return SERVE.format(code=textwrap.dedent(code), python=python)


def own_server_archive(code=""):
    """A model's archive that has the program bin/serve."""
    program = serve_program(code).encode()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        member = tarfile.TarInfo("bin/serve")
        member.size = len(program)
        member.mode = 0o755
        tar.addfile(member, io.BytesIO(program))
    return packed.getvalue()


def own_container(shed, code="", **variables):
    """A ContainerDefinition for a service whose config has OWN_IMAGE_MAPPING."""
    url = shed.put(f"{unique()}/model.tar.gz", own_server_archive(code))
    return {"Image": OWN_IMAGE, "ModelDataUrl": url, "Environment": OWN_VARIABLES | variables}


def create_model(shed, *containers, **fields):
    """Create a model of these containers, and return its name."""
    name = unique("model")
    fields |= {"Containers": containers} if len(containers) > 1 else {"PrimaryContainer": containers[0]}
    shed.client("sagemaker").create_model(ModelName=name, ExecutionRoleArn=ROLE, **fields)
    return name


def submit_transform(shed, model, files, source=LINES, target=AS_LINES, *, instances=1, data=None, **fields):
    """Start a job on these objects, and return its name. `data` replaces its S3DataSource."""
    name = unique()
    for key, content in files.items():
        shed.put(f"{name}/in/{key}", content)
    data = data or {"S3DataType": "S3Prefix", "S3Uri": f"s3://{BUCKET}/{name}/in"}
    shed.client("sagemaker").create_transform_job(
        TransformJobName=name,
        ModelName=model,
        TransformInput={"DataSource": {"S3DataSource": data}, **source},
        TransformOutput={"S3OutputPath": f"s3://{BUCKET}/{name}/out", **target},
        TransformResources={"InstanceType": "ml.m5.large", "InstanceCount": instances},
        **fields,
    )
    return name


def transform_outputs(shed, name):
    return {key: shed.get(f"{name}/out/{key}").decode() for key in shed.keys(f"{name}/out/")}
