"""Makes each check of a launcher a test, while the launcher's SDK is imported only once.

A launcher is a program in tests/product/sdk/launchers. Its process stays up from one test to the next, and
runs the check that each test names. checks.py in that folder is its end of the conversation.
"""

import ast
import json
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from support.components import ROOT, python_of
from support.sdk.loopback_only import stray_packets
from support.sdk.offline import Offline
from support.shed import TRAINSHED

LAUNCHERS = ROOT / "tests/product/sdk/launchers"
RESULT_MARK = "RESULT OF THE CHECK: "
# The shim prints this when it cannot patch a part of the SDK.
UNPATCHED = "keeps its own behaviour"


class Launcher:
    """A launcher with one SDK and some flags of `trainshed run`. Override `prepare` or `command` for more."""

    def __init__(self, file, sdk, flags=()):
        self.path = LAUNCHERS / file
        self.sdk = sdk
        self.flags = flags

    def prepare(self, offline):
        """Add the files, settings and variables that the launcher needs, before it starts."""

    def command(self):
        return [TRAINSHED, "run", *self.flags, python_of(self.sdk), self.path]

    def checks(self, *names, marks=()):
        """Return a pytest parameter for each named function, or for each `check_*` if none is named."""
        definitions = ast.parse(self.path.read_text()).body
        functions = [each.name for each in definitions if isinstance(each, ast.FunctionDef)]
        names = names or [name for name in functions if name.startswith("check_")]
        # One worker gets them all, or each worker would import the SDK.
        group = pytest.mark.xdist_group(f"{self.path.stem}-{self.sdk}")
        return [
            pytest.param(
                Check(self, name), id=f"{self.sdk}-{name.removeprefix('check_')}", marks=[group, *marks]
            )
            for name in names
        ]


class Check(NamedTuple):
    launcher: Launcher
    name: str


class CheckRunner:
    """Runs checks, and keeps the latest launcher's process for the next one."""

    def __init__(self, tmp_path_factory):
        self._tmp_path_factory = tmp_path_factory
        self._cleanup = ExitStack()
        self._launcher = None
        self._process = None
        self._stray_packets = 0

    def run(self, check):
        """Fail with the check's own traceback, or if anything tried to leave the machine meanwhile."""
        __tracebackhide__ = True
        if check.launcher is not self._launcher:
            self.close()
            self._start(check.launcher)
        try:
            output, traceback = self._ask(check.name)
        except BaseException:  # The launcher has died, or the test's time is up. The next test starts anew.
            self._stop()
            raise
        earlier = self._stray_packets
        self._stray_packets = stray_packets(self._process.pid)
        if traceback:
            pytest.fail(traceback, pytrace=False)
        assert self._stray_packets == earlier, "Packets were sent that had nowhere to go."
        assert UNPATCHED not in output

    def close(self):
        """Let the launcher and its service end, and fail if that goes wrong or sends a stray packet."""
        if self._launcher is None:
            return
        try:
            output, _ = self._process.communicate()
        finally:
            self._stop()
        assert self._process.returncode == 0, output
        assert output.endswith(f"Stray packets: {self._stray_packets}\n"), output
        assert UNPATCHED not in output

    def _start(self, launcher):
        offline = Offline(self._tmp_path_factory.mktemp(launcher.path.stem))
        launcher.prepare(offline)
        self._process = self._cleanup.enter_context(offline.start(*launcher.command()))
        self._launcher = launcher
        self._stray_packets = 0

    def _stop(self):
        self._launcher = None
        self._cleanup.close()

    def _ask(self, name):
        """Return what the launcher printed up to the check's end, and the traceback if the check failed."""
        print(name, file=self._process.stdin, flush=True)
        output = ""
        for line in self._process.stdout:
            printed, mark, result = line.partition(RESULT_MARK)
            print(printed, end="")
            output += printed
            if mark:
                return output, json.loads(result)["traceback"]
        pytest.fail(f"The launcher ended before {name} did:\n{output}", pytrace=False)
