"""A service on a stand-in machine: in namespaces of its own, where a test may change /dev, /proc and the home.

The test's folder appears there as /mnt, and the user's home is /mnt/me.
"""

import json
import os
import subprocess
import sys
import textwrap

from support.components import program
from support.shed import NO_ENGINE, Shed, unique
from trainshed.client.service.connection import Connection

USER_HOME = "/mnt/me"


class Machine:
    """`setup` holds shell commands that run before any of trainshed's."""

    def __init__(self, folder, setup="", **variables):
        self.folder, self._setup = folder, setup
        self.user_home = folder / "me"
        self.user_home.mkdir(exist_ok=True)
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("HF_", "XDG_"))
        }
        inherited.pop("CUDA_VISIBLE_DEVICES", None)
        self.variables = {**inherited, "HOME": USER_HOME, "TRAINSHED_HOME": str(folder / "shed"), **variables}

    def write(self, files):
        """Write texts in the user's home, by relative path."""
        for name, text in files.items():
            (self.user_home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.user_home / name).write_text(textwrap.dedent(text))

    def python(self, *arguments, check=True):
        script = f'mount --rbind "$FOLDER" /mnt\n{self._setup}\nexec "$@"'
        unshare = [program("unshare"), "--user", "--map-root-user", "--mount", "sh", "-ec", script, "sh"]
        done = subprocess.run(
            [*unshare, sys.executable, *map(str, arguments)],
            env={**self.variables, "FOLDER": str(self.folder)},
            capture_output=True,
            text=True,
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def start(self, config=""):
        home = self.folder / "shed"
        home.mkdir(exist_ok=True)
        (home / "config.toml").write_text(NO_ENGINE + config)
        self.python("-m", "trainshed", "ls")
        return Shed(home, None)

    def doctor(self):
        """Return its results by name. The service must be running, or this would leave one behind."""
        results = json.loads(self.python("-m", "trainshed", "doctor", "--json", check=False))
        return {result["name"]: result for result in results}


def member_of(shed):
    """Return the same service, through a new member's key."""
    made = json.loads(shed.cli("keys", "create", unique("key"), "--json", check=True).stdout)
    member = object.__new__(type(shed))
    connection = Connection(shed.endpoint, *made["key"].split(":"), "us-east-1")
    vars(member).update(vars(shed), connection=connection, _clients={})
    return member
