"""Runs commands in a network namespace that has only loopback, with a service of their own in there."""

import os
import subprocess
import sys
from contextlib import contextmanager

from support.components import missing, program, python_of
from support.sdk import loopback_only
from support.shed import TRAINSHED

CONFIG = """
retry_backoff_s = 0.05
checkpoint_interval_s = 0.05
fake_gpus = 0
slots = 8
own_python = true
"""
# No test builds a framework's environment.
MAPPED_IMAGES = ("*tensorflow*", "*xgboost*", "*huggingface*", "*sagemaker-rl-*")
OTHER_INDEXES = ("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_NO_INDEX")


class Offline:
    """A home, a working folder and variables, which a test may change before it starts a command."""

    def __init__(self, folder):
        self._unshare = [program("unshare"), "--user", "--map-root-user", "--net"]
        if subprocess.run([*self._unshare, "true"]).returncode:
            missing("The right to make namespaces")
        self.folder = folder
        self.work = folder / "work"
        self.work.mkdir()
        self.config = folder / "home" / "config.toml"
        self.config.parent.mkdir()
        self.config.write_text(CONFIG)
        for pattern in MAPPED_IMAGES:
            self.map_image(pattern, "sdk-v2")
        self.variables = {name: value for name, value in os.environ.items() if name not in OTHER_INDEXES}
        self.variables |= {
            "TRAINSHED_HOME": str(self.config.parent),
            "PYTHONDONTWRITEBYTECODE": "1",
            # An index that is out of reach, as any would be, and whose address is not an outside one.
            "PIP_CONFIG_FILE": "/dev/null",
            "PIP_INDEX_URL": "http://127.0.0.1:9/simple",
        }

    def map_image(self, pattern, environment):
        """Run the images that match `pattern` in one of the environments in .envs."""
        with self.config.open("a") as config:
            config.write(f'[[images]]\npattern = "{pattern}"\ninterpreter = "{python_of(environment)}"\n')

    def __call__(self, *command):
        """Run a command to its end. Its output closes with the count of stray packets."""
        with self.start(*command) as process:
            output, _ = process.communicate()
        return subprocess.CompletedProcess(command, process.returncode, output)

    @contextmanager
    def start(self, *command):
        """Yield the running process, and end it and its service if they outlast the block."""
        with subprocess.Popen(
            [*self._unshare, sys.executable, loopback_only.__file__, TRAINSHED, *command],
            cwd=self.work,
            env=self.variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.terminate()
