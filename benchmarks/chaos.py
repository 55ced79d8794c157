"""Kills and freezes the service, its helpers and its jobs, and fills their disk, while jobs come and go.

Pipelines run meanwhile, and an endpoint serves. After each fault, the promises in workload.py and
workload_pipelines.py must hold, the queue must move, and the endpoint must answer again.
"""

import argparse
import os
import random
import shutil
import time
from collections import Counter
from contextlib import suppress

import psutil
from botocore.exceptions import BotoCoreError, ClientError
from common import temporary_shed
from workload import PATIENCE_S, Workload, on_a_small_disk
from workload_pipelines import Executions

from support import hosting
from support.waiting import wait_until

CONFIG = "slots = 5\nfake_gpus = 0\ncheckpoint_interval_s = 0.1\nretry_backoff_s = 0.05\nstop_grace_s = 1\n"
JOBS_IN_FLIGHT = 5
DISK_MB = 1500


class Chaos:
    def __init__(self, shed, seed):
        self.shed, self.dice, self.workload = shed, random.Random(seed), Workload(shed)
        self.executions = Executions(self.workload)
        self.endpoint = hosting.deploy(shed)
        self.frozen = []
        self._submitted = 0

    def kill(self, find):
        """Return whether there was a process to kill."""
        victims = find()
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.kill()
        wait_until(lambda: not any(map(is_alive, victims)))
        return bool(victims)

    def freeze(self, find, *, for_good=False):
        """Stop a process for a moment or, so that only its deadline can end the matter, for good."""
        victims = find()
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.suspend()
        if for_good:
            self.frozen += victims
        else:
            time.sleep(self.dice.uniform(0.05, 0.8))
            for victim in victims:
                with suppress(psutil.NoSuchProcess):
                    victim.resume()
        return bool(victims)

    def fill_disk(self):
        ballast = self.shed.home.parent / "ballast"
        with ballast.open("wb", buffering=0) as file:
            until = time.monotonic() + self.dice.uniform(0.1, 1)
            is_first_round = True
            # Again and again, as another program would take whatever room is freed.
            while is_first_round or time.monotonic() < until:
                with suppress(OSError):
                    os.posix_fallocate(
                        file.fileno(), os.fstat(file.fileno()).st_size, shutil.disk_usage(ballast).free
                    )
                if is_first_round:
                    self._submit()
                    is_first_round = False
                time.sleep(0.05)
        ballast.unlink()
        return True

    def stop_and_kill_service(self):
        self.workload.stop(self.dice.choice(list(self.workload.unfinished)))
        return self.kill(self.service)

    def service(self):
        return self._own("trainshed.wire.server")

    def keeper_and_service(self):
        return self._own("trainshed.service.keeper") + self.service()

    def nursery(self):
        services = {service.pid for service in self.service()}
        return [each for each in self._own("trainshed.agent.nursery") if each.info["ppid"] in services]

    def agent(self):
        """Return the agent of one job, of one step or of the endpoint's replica."""
        return self._one_of(self._agents_of(job["name"] for job in self.shed.status()["running"]))

    def replica(self):
        """Return the processes of the endpoint's model server."""
        processes = []
        for agent in self._agents_of(hosting.replica_jobs(self.shed, self.endpoint)):
            with suppress(psutil.NoSuchProcess):
                processes += agent.children(recursive=True)
        return processes

    def job(self):
        return self._one_of(self.workload.job_processes())

    def keep_busy(self):
        while len(self.workload.unfinished) < JOBS_IN_FLIGHT:
            self._submit()
        self.executions.keep_busy()

    def check_that_the_queue_moves(self):
        ended = len(self.workload.finished)
        self.shed.start()
        wait_until(lambda: self.workload.check() or len(self.workload.finished) > ended, PATIENCE_S)

    def check_that_the_endpoint_answers(self):
        wait_until(self._endpoint_answers, PATIENCE_S)

    def _endpoint_answers(self):
        try:
            return hosting.ask(self.shed, self.endpoint)["label"] == "one"
        except (BotoCoreError, ClientError):
            return False

    def _agents_of(self, job_names):
        pids = {
            job["Trainshed"]["attempts"][-1]["hosts"]["algo-1"]["agent_pid"]
            for job in map(self.shed.show, job_names)
            if job["Trainshed"]["attempts"]
        }
        return [each for each in self._own("trainshed.agent.nursery") if each.pid in pids]

    def _submit(self):
        self._submitted += 1
        self.workload.put(f"objects/{self._submitted}")
        self.workload.submit(
            f"job-{self._submitted}", self.dice.randint(1, 20), warm=self.dice.random() < 0.3
        )

    def _one_of(self, processes):
        return [self.dice.choice(processes)] if processes else []

    def _own(self, module):
        """Return the module's processes in the home that this command made, and no others."""
        wanted = {module, str(self.shed.home.resolve())}
        processes = psutil.process_iter(["cmdline", "ppid"])
        return [process for process in processes if wanted <= set(process.info["cmdline"] or ())]


# Each fault with its weight. One returns False if it found no victim, and then does not count.
FAULTS = {
    "killed service": (15, lambda chaos: chaos.kill(chaos.service)),
    "killed keeper and service": (5, lambda chaos: chaos.kill(chaos.keeper_and_service)),
    "killed service after a stop": (5, Chaos.stop_and_kill_service),
    "killed nursery": (5, lambda chaos: chaos.kill(chaos.nursery)),
    "killed agent": (20, lambda chaos: chaos.kill(chaos.agent)),
    "killed job": (10, lambda chaos: chaos.kill(chaos.job)),
    "killed replica": (5, lambda chaos: chaos.kill(chaos.replica)),
    "frozen service": (5, lambda chaos: chaos.freeze(chaos.service)),
    "frozen nursery": (5, lambda chaos: chaos.freeze(chaos.nursery)),
    "frozen agent": (10, lambda chaos: chaos.freeze(chaos.agent)),
    "agent frozen for good": (2, lambda chaos: chaos.freeze(chaos.agent, for_good=True)),
    "nursery frozen for good": (1, lambda chaos: chaos.freeze(chaos.nursery, for_good=True)),
    "full disk": (15, Chaos.fill_disk),
}


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    on_a_small_disk(DISK_MB)
    started, injected = time.monotonic(), Counter()
    with temporary_shed(CONFIG + hosting.SERVING_IMAGE) as shed:
        chaos = Chaos(shed, arguments.seed)
        try:
            while injected.total() < arguments.faults:
                chaos.keep_busy()
                time.sleep(chaos.dice.uniform(0, 0.2))
                (fault,) = chaos.dice.choices(list(FAULTS), [weight for weight, _ in FAULTS.values()])
                injected[fault] += FAULTS[fault][1](chaos)
                chaos.check_that_the_queue_moves()
                chaos.check_that_the_endpoint_answers()
            chaos.executions.wait_and_check_all()
            chaos.workload.wait_for_all()
            chaos.workload.check_everything_again()
        except BaseException:
            print(
                f"After {injected.total()} faults, the last being: {fault}",
                *chaos.workload.problems,
                sep="\n",
            )
            print(shed.cli("status").stdout, (shed.home / "service.log").read_text()[-8000:])
            raise
        finally:
            chaos.kill(lambda: chaos.frozen)  # Those whose service was killed before it could end them.
    print(f"Faults: {dict(injected)}")
    print(f"Executions: {dict(chaos.executions.statuses)}")
    chaos.workload.report(f"{injected.total()} faults in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
