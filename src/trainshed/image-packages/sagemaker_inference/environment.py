"""Where the model is, and the server's main settings."""

import os

base_dir = os.environ.get("SAGEMAKER_BASE_DIR") or "/opt/ml"
model_dir = os.path.join(base_dir, "models" if os.environ.get("SAGEMAKER_MULTI_MODEL") == "true" else "model")
code_dir = os.path.join(model_dir, "code")


class Environment:
    def __init__(self) -> None:
        program = os.environ.get("SAGEMAKER_PROGRAM") or "inference.py"
        self.module_name = program[: -len(".py")] if program.endswith(".py") else program
        self.default_accept = os.environ.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT") or "application/json"
        self.model_server_timeout = int(os.environ.get("SAGEMAKER_MODEL_SERVER_TIMEOUT") or 60)
        self.model_server_workers = os.environ.get("SAGEMAKER_MODEL_SERVER_WORKERS")
