"""Updates an endpoint and kills its replicas, in a random order, while clients send requests without a pause.

The only requests that may fail are those in flight on a killed replica. No client tries a second time.
"""

import argparse
import random
import threading
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil
from botocore.exceptions import ClientError
from common import temporary_shed

from support import hosting
from support.waiting import wait_until

REPLICAS = 2
CLIENTS = 8
WORK_S = 0.01  # So that there are always requests in flight.
QUICK_COUNT = 3


class Outcome(NamedTuple):
    sent_at: float
    ended_at: float
    model: int | None  # The number of the model that answered.
    error: Exception | None


class Churn:
    def __init__(self, shed, dice):
        self.shed, self.dice = shed, dice
        self.outcomes = []
        self.killed = {}  # For each victim's log stream, when the killing began and when it was dead.
        self.deployed_at = [0.0]  # When each model was known to be in service.
        self.name = hosting.deploy(shed, self._variant(0))

    def update(self):
        described = hosting.update(self.shed, self.name, self._variant(len(self.deployed_at)))
        assert "FailureReason" not in described, described["FailureReason"]
        self.deployed_at.append(time.monotonic())

    def kill(self):
        victim = self.dice.choice(wait_until(self._ready_replicas))
        job = self.shed.show(victim["reference"].removeprefix("replica/"))
        agent = psutil.Process(job["Trainshed"]["attempts"][-1]["hosts"]["algo-1"]["agent_pid"])
        processes = agent.children(recursive=True)
        if self.dice.random() < 0.5:
            processes.append(agent)
        began_at = time.monotonic()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        wait_until(lambda: not any(map(_is_alive, processes)))
        self.killed[victim["name"]] = began_at, time.monotonic()
        wait_until(self._ready_replicas)

    def wait_for_requests(self):
        wanted = len(self.outcomes) + self.dice.randint(CLIENTS, 10 * CLIENTS)
        wait_until(lambda: len(self.outcomes) >= wanted)

    @contextmanager
    def under_load(self):
        is_over = threading.Event()
        hosting.runtime(self.shed)  # Making the client is not safe in several threads.
        clients = [threading.Thread(target=self._send_until, args=(is_over,)) for _ in range(CLIENTS)]
        for client in clients:
            client.start()
        try:
            yield
        finally:
            is_over.set()
            for client in clients:
                client.join()

    def broken_promises(self):
        """Yield a sentence for each request that was wrongly lost, or was answered by a replaced model."""
        for outcome in self.outcomes:
            if outcome.error is None:
                newest = max(number for number, at in enumerate(self.deployed_at) if at < outcome.sent_at)
                if outcome.model < newest:
                    yield f"Model {outcome.model} answered a request that was sent after update {newest}."
            elif not self._was_on_a_killed_replica(outcome):
                yield f"A request was lost: {outcome.error}"

    def _was_on_a_killed_replica(self, outcome):
        if not isinstance(outcome.error, ClientError):
            return False
        stream = outcome.error.response.get("LogStreamArn", "").partition(":log-stream:")[2]
        if stream not in self.killed:
            return False
        began_at, dead_at = self.killed[stream]
        return outcome.sent_at < dead_at and outcome.ended_at > began_at

    def _send_until(self, is_over):
        while not is_over.is_set():
            sent_at = time.monotonic()
            model = error = None
            try:
                model = int(hosting.ask(self.shed, self.name, {"sleep": WORK_S})["label"])
            except Exception as raised:
                error = raised
            self.outcomes.append(Outcome(sent_at, time.monotonic(), model, error))

    def _variant(self, number):
        return hosting.variant(hosting.create_model(self.shed, str(number)), InitialInstanceCount=REPLICAS)

    def _ready_replicas(self):
        """Return the replicas that serve, once there are as many as there should be."""
        replicas = self.shed.connection.call_api("GET", f"/_trainshed/endpoints/{self.name}/details")[
            "replicas"
        ]
        ready = [each for each in replicas if each["state"] == "ready" and each["name"] not in self.killed]
        return ready if len(ready) == REPLICAS else None


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20, help="the number of updates, and of kills")
    parser.add_argument(
        "--quick", dest="count", action="store_const", const=QUICK_COUNT, help=f"only {QUICK_COUNT}"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    dice = random.Random(arguments.seed)
    with temporary_shed(hosting.SERVING_IMAGE) as shed:
        churn = Churn(shed, dice)
        events = [churn.update, churn.kill] * arguments.count
        dice.shuffle(events)
        with churn.under_load():
            for event in events:
                churn.wait_for_requests()
                event()
            churn.wait_for_requests()
    lost = [outcome for outcome in churn.outcomes if outcome.error]
    slowest_s = max(outcome.ended_at - outcome.sent_at for outcome in churn.outcomes)
    print(
        f"{len(churn.outcomes):,} requests across {arguments.count} updates and {arguments.count} killed replicas."
        f" {len(lost)} failed, and the slowest took {slowest_s:.2f} s."
    )
    if broken := list(churn.broken_promises()):
        raise SystemExit("\n".join(broken))
    print("Each failed request was in flight on a killed replica.")


if __name__ == "__main__":
    main()
