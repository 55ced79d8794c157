"""Jobs for the runs that inject faults, and the promises that must hold for them whatever goes wrong."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from contextlib import suppress

import psutil

from support.shed import BUCKET, endings
from support.waiting import wait_until
from trainshed.model.errors import TrainshedError

PATIENCE_S = 180
BROKEN_CHECKPOINT = 77
# It reports its start over the network, so that a full disk cannot hide one.
SCRIPT = f"""
import os, shutil, socket, sys, time
name, steps = os.environ["TRAINING_JOB_NAME"], int(os.environ["STEPS"])
socket.socket(type=socket.SOCK_DGRAM).sendto(name.encode(), ("127.0.0.1", int(os.environ["PORT"])))
os.chdir("/opt/ml/checkpoints")
saved = [int(folder) for folder in os.listdir() if folder.isdigit()]
if saved:
    newest = str(max(saved))
    if [open(f"{{newest}}/{{file}}").read() for file in os.listdir(newest)] != [newest * 1000] * 2:
        sys.exit({BROKEN_CHECKPOINT})
print("start", flush=True)
for step in range(steps):
    print(step, flush=True)
    shutil.rmtree("draft", ignore_errors=True)
    os.mkdir("draft")
    for file in ("weights", "optimizer"):
        with open(f"draft/{{file}}", "w") as checkpoint:
            checkpoint.write(str(step) * 1000)
    if step not in saved:
        os.rename("draft", str(step))
    time.sleep(0.05)
with open("/opt/ml/model/name", "w") as model:
    model.write(name)
"""


class Workload:
    """Submits jobs and objects, remembers what was acknowledged, and collects each broken promise."""

    def __init__(self, shed):
        self.shed = shed
        self.problems = []
        self.endings = Counter()
        self.unfinished = {}  # The number of steps, by the job's name.
        self.finished = {}  # The status that was first seen, by the job's name.
        self._steps, self._objects, self._stopped = {}, {}, set()
        self.starts = Counter()  # How often each name has been sent to `port`.
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self.port = str(self._socket.getsockname()[1])
        threading.Thread(target=self._count_starts, daemon=True).start()

    def submit(self, name, steps, *, warm=False, **fields):
        """Submit a job. One that was refused may still exist, and must then keep the same promises."""
        variables = {"STEPS": str(steps), "PORT": self.port}
        try:
            self.shed.submit(
                SCRIPT,
                name=name,
                options={"warm": warm},
                Environment=variables,
                CheckpointConfig={"S3Uri": f"s3://{BUCKET}/{name}/checkpoints"},
                RetryStrategy={"MaximumRetryAttempts": 3},
                **fields,
            )
        except TrainshedError:
            if self._describe(name) is None:
                return
        self.unfinished[name] = self._steps[name] = steps

    def put(self, key):
        content = os.urandom(100)
        try:
            self.shed.put(key, content)
        except TrainshedError:
            return
        self._objects[key] = content

    def stop(self, name):
        try:
            self.shed.stop(name)
        except TrainshedError:
            return
        self._stopped.add(name)

    def check(self):
        """Check each job that has ended since the last call, and that the others still exist."""
        for name in list(self.unfinished):
            job = self._describe(name)
            if job is None:
                self.problems.append(f"{name}: acknowledged, and then lost")
                del self.unfinished[name]
            elif job["TrainingJobStatus"] not in ("InProgress", "Stopping"):
                del self.unfinished[name]
                self.finished[name] = job["TrainingJobStatus"]
                self.endings.update(endings(job))
                self.problems += [f"{name}: {problem}" for problem in self._problems_of(name, job)]

    def wait_for_all(self):
        wait_until(lambda: self.check() or not self.unfinished, PATIENCE_S)

    def check_everything_again(self):
        """Look for what was lost or left behind after it had been checked."""
        for name, status in self.finished.items():
            job = self._describe(name)
            if job is None or job["TrainingJobStatus"] != status:
                self.problems.append(f"{name}: was {status}, and is no longer")
            else:
                self.problems += [
                    f"{name}, at the end: {problem}" for problem in self._problems_of(name, job)
                ]
        self.problems += [
            f"{key}: wrong" for key, content in self._objects.items() if self.shed.get(key) != content
        ]
        wait_until(lambda: not self.job_processes(), PATIENCE_S)

    def job_processes(self):
        """Return the processes inside our jobs' sandboxes. A warm server has the same variables, but is outside."""
        our_namespace = os.readlink("/proc/self/ns/pid")
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                is_ours = process.environ().get("PORT") == self.port
                if is_ours and os.readlink(f"/proc/{process.pid}/ns/pid") != our_namespace:
                    found.append(process)
        return found

    def report(self, summary):
        """Print the outcome, and exit with 1 if a promise was broken."""
        statuses = Counter(self.finished.values())
        print(*self.problems, sep="\n")
        print(f"Jobs: {dict(statuses)}\nAttempts: {dict(self.endings)}")
        print(f"{summary}, {len(self.problems)} broken promises")
        sys.exit(bool(self.problems or not statuses["Completed"]))

    def _problems_of(self, name, job):
        attempts = job["Trainshed"]["attempts"]
        if self.starts[name] > len(attempts):
            yield f"started {self.starts[name]} times in {len(attempts)} attempts"
        if any(attempt["ending"]["exit_code"] == BROKEN_CHECKPOINT for attempt in attempts):
            yield "resumed from a broken checkpoint"
        if job["TrainingJobStatus"] == "Failed" and not job.get("FailureReason"):
            yield "failed without a reason"
        if job["TrainingJobStatus"] != "Completed":
            return
        last_step = str(self._steps[name] - 1)
        if name in self._stopped:
            yield "completed after its stop was acknowledged"
        if not self.shed.keys(f"{name}/output/") or self.shed.artifact(name) != {"name": name.encode()}:
            yield "completed without its model"
        if not {f"{last_step}/weights", f"{last_step}/optimizer"} <= set(
            self.shed.keys(f"{name}/checkpoints/")
        ):
            yield f"completed without its last checkpoint. {job['Trainshed']['notices']}"
        last_attempts_lines = "\n".join(self.shed.printed(name)).rpartition("start\n")[2].split("\n")
        if last_attempts_lines != [str(step) for step in range(self._steps[name])]:
            yield f"completed with lines lost or doubled: {last_attempts_lines}"

    def _describe(self, name):
        try:
            return self.shed.show(name)
        except TrainshedError as error:
            if "There is no job" in str(error):
                return None
            raise

    def _count_starts(self):
        while True:
            self.starts[self._socket.recv(100).decode()] += 1


def on_a_small_disk(size_mb):
    """Run this script again with a file system of its own as its temporary folder, unless that has been done."""
    if os.environ.get("SMALL_DISK"):
        return
    with tempfile.TemporaryDirectory() as folder:
        script = f'mount -t tmpfs -o size={size_mb}m tmpfs "$TMPDIR" && exec "$@"'
        command = ["unshare", "-Urm", "sh", "-c", script, "sh", sys.executable, *sys.argv]
        sys.exit(subprocess.call(command, env={**os.environ, "TMPDIR": folder, "SMALL_DISK": "1"}))
