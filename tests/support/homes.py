"""Helpers for tests that treat a home as a folder."""

import os
import shutil
import subprocess
import sys

from support.shed import TRAINSHED
from trainshed.system.origin import PACKAGE

SAVES_A_MODEL = "print('trained'); open('/opt/ml/model/weights', 'w').write('good')"
# Adds a dot to a file each time that it is run.
COUNTS_ITS_RUNS = """
import gate, os
open(os.path.expanduser("~/.cache/runs"), "a").write(".")
gate.wait()
"""


def trainshed(home, *arguments, code=0, env=None):
    """Run a command on a home, and insist on its exit code."""
    variables = {**os.environ, "TRAINSHED_HOME": str(home), **(env or {})}
    done = subprocess.run(
        [TRAINSHED, *map(str, arguments)],
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def contents(folder):
    """Return the bytes and the time of each file."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def file_of(home, content):
    """Return the file behind the object that has this content."""
    (found,) = [path for path in home.glob("objects/??/*") if path.read_bytes() == content]
    return found


class Install:
    """Another install of trainshed, with the dependencies of the one under test."""

    def __init__(self, site, version, source=PACKAGE):
        self.site, self.package = site, site / "trainshed"
        shutil.copytree(source, self.package)
        (site / "trainshed-0.dist-info").mkdir()
        (site / "trainshed-0.dist-info" / "METADATA").write_text(f"Name: trainshed\nVersion: {version}\n")
        self.env = {"PYTHONPATH": str(site)}

    def __call__(self, home, *arguments, **options):
        return trainshed(home, *arguments, env=self.env, **options)

    def serve(self, home):
        variables = {**os.environ, **self.env, "TRAINSHED_HOME": str(home)}
        command = [sys.executable, "-m", "trainshed", "serve"]
        return subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True)

    def append(self, name, text):
        with (self.package / name).open("a") as file:
            file.write(text)
