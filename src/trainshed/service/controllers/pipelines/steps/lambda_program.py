"""The program of a Lambda step's job: it calls the function's handler, and writes what that returns.

lambdas.py uploads this file, and nothing imports it. It runs in the function's interpreter, so it uses only the
standard library. The job has three folders: `call` with this file and call.json, `code`, and `result`.
"""

import importlib
import json
import logging
import os
import sys
import time
import uuid
from pathlib import Path


class Context:
    """The second argument of a handler, with the attributes that AWS gives it."""

    def __init__(self, arn: str, timeout_s: float) -> None:
        self.invoked_function_arn = arn
        # The ARN is arn:aws:lambda:REGION:ACCOUNT:function:NAME, perhaps followed by :VERSION.
        self.function_name = arn.rpartition(":function:")[2].partition(":")[0]
        self.function_version = "$LATEST"
        self.aws_request_id = str(uuid.uuid4())
        self.memory_limit_in_mb = "128"
        self.log_group_name = f"/aws/lambda/{self.function_name}"
        self.log_stream_name = self.aws_request_id
        self._deadline = time.monotonic() + timeout_s

    def get_remaining_time_in_millis(self) -> int:
        return max(0, int((self._deadline - time.monotonic()) * 1000))


def main() -> None:
    root = Path(os.path.abspath(__file__)).parent.parent
    call = json.loads((root / "call" / "call.json").read_bytes())
    context = Context(call["arn"], call["timeout_s"])
    logging.basicConfig()  # Handlers expect the root logger to print, as it does on AWS.
    os.chdir(root / "code")
    sys.path.insert(0, str(root / "code"))
    module_name, _, function_name = call["handler"].rpartition(".")
    handler = getattr(importlib.import_module(module_name), function_name)
    returned = handler(call["event"], context)
    (root / "result" / "result.json").write_text(json.dumps(returned))


if __name__ == "__main__":
    main()
