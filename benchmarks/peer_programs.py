"""Runs in the peers' environment: `peer_programs.py NAME ARGUMENT...` prints the seconds of each run."""

import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

POLL_S = 0.01


def times(work, runs, warm_up=1):
    found = []
    for _ in range(warm_up + runs):
        started = time.perf_counter()
        work()
        found.append(time.perf_counter() - started)
    return found[warm_up:]


def double(x):
    return 2 * x


def torchx(runs, count=1):
    from torchx import specs
    from torchx.runner import get_runner

    role = specs.Role(name="train", image="", entrypoint=sys.executable, args=["trivial.py"])
    with tempfile.TemporaryDirectory() as logs, get_runner(cache_size=2 * count + 100) as runner:

        def work():
            handles = [
                runner.run(specs.AppDef("trivial", [role]), "local_cwd", {"log_dir": logs})
                for _ in range(count)
            ]
            for handle in handles:
                assert runner.wait(handle, wait_interval=POLL_S).state is specs.AppState.SUCCEEDED

        return times(work, runs, warm_up=count < 100)


def submitit(runs):
    import submitit

    with tempfile.TemporaryDirectory() as folder:
        executor = submitit.LocalExecutor(folder)

        def work():
            job = executor.submit(double, 1)
            while not job.done():
                time.sleep(POLL_S)
            assert job.result() == 2

        return times(work, runs)


def ray_task(runs):
    import ray

    ray.init(include_dashboard=False, log_to_driver=False)
    task = ray.remote(max_calls=1)(double)
    return times(lambda: ray.get(task.remote(1)), runs, warm_up=4)  # Past the workers that Ray starts with.


def ray_job(runs):
    import ray
    from ray.job_submission import JobStatus, JobSubmissionClient

    client = JobSubmissionClient(f"http://{ray.init(log_to_driver=False).dashboard_url}")

    def work():
        job = client.submit_job(entrypoint=f"{sys.executable} -c pass")
        while not (status := client.get_job_status(job)).is_terminal():
            time.sleep(POLL_S)
        assert status is JobStatus.SUCCEEDED

    return times(work, runs)


def metaflow(runs, steps):
    """Time `python flow.py run` for a chain of empty steps, without Metaflow's lint check."""
    names = ["start", *(f"step{number}" for number in range(steps - 2)), "end"]
    lines = ["from metaflow import FlowSpec, step", "class Chain(FlowSpec):"]
    for name, following in pairwise(names):
        lines += ["    @step", f"    def {name}(self):", f"        self.next(self.{following})"]
    lines += ["    @step", "    def end(self):", "        pass", "Chain()"]
    command = [sys.executable, "flow.py", "--no-pylint", "--quiet", "run"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "flow.py").write_text("\n".join(lines))
        variables = {**os.environ, "HOME": folder, "USER": "bench"}
        return times(lambda: subprocess.run(command, cwd=folder, env=variables, check=True), runs)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*map(int, sys.argv[2:]))))
