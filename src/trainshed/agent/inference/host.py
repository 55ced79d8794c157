"""Runs a host whose command is a model's server: a replica, or one instance of a transform job.

`agent/host.py` hands such a plan to `ServerHost`, which works in two threads.

- The main thread starts a server for each of the model's containers. It then passes their output to the spool and
  listens for the service's orders.
- A second thread waits until the servers answer /ping. For a replica, it then tells the service their addresses and
  watches their health. For a transform job, it feeds them the input.

The host ends when the service orders it to, when a server exits, or when the second thread finishes or fails.
"""

import os
import select
import signal
import threading
import time
from contextlib import suppress

import psutil

from trainshed.agent.control.orders import Orders
from trainshed.agent.inference.health import wait_until_ready, watch_health
from trainshed.agent.inference.server import ContainerServer
from trainshed.agent.inference.transform.feeder import Feeder
from trainshed.agent.isolation.api import ExitStatus, ResourceTotals
from trainshed.agent.monitor.command import KILLED, dump_stacks
from trainshed.agent.monitor.usage import UsageMeter, count_oom_kills
from trainshed.agent.prepare.launch import HostContext
from trainshed.agent.transfer.base import Transfer
from trainshed.model.jobs.ending import Ending, EndingKind
from trainshed.model.jobs.events import AgentOrder, Phase, PhaseEntered, ServerReady

_MAX_GRACE_S = 30
# We tell the service of new output, or "ring", no more often than this. Each ring costs it a database commit,
# and a server may log every request.
_RING_GAP_S = 0.25


class ServerHost:
    """The servers of one host, from the fetching of their model to their end."""

    def __init__(self, context: HostContext, transfer: Transfer, orders: Orders) -> None:
        """Fetch the models and get their environments ready. Raises TrainshedError."""
        plan = self._plan = context.plan
        assert plan.server is not None
        self._settings = plan.server
        self._reporter = context.reporter
        self._orders = orders
        self._reporter.emit(PhaseEntered(Phase.DOWNLOADING, plan.phase_messages.downloading))
        self._feeder = Feeder(context, transfer) if plan.batch else None
        self._servers = [
            ContainerServer(context, transfer, container, number)
            for number, container in enumerate(plan.server.containers, 1)
        ]
        self._exits: dict[ContainerServer, ExitStatus] = {}  # The servers that have ended, in that order.
        self._was_ready = False  # Whether all servers have answered /ping.
        self._stopped = threading.Event()  # The main thread sets this to make the second thread return.
        self._thread = threading.Thread(target=self._use_servers, daemon=True)
        # The second thread leaves its result here, and wakes the main thread through the pipe.
        self._outcome: Ending | Exception | None = None
        self._thread_ended, self._thread_ended_writer = os.pipe()

    def run(self) -> Ending | AgentOrder:
        """Return the host's ending, or the order that ended it."""
        oom_kills_before = count_oom_kills()
        meter = UsageMeter(self._processes, self._plan.gpus)
        try:
            for server in self._servers:
                server.start()
            meter.start(self._reporter)
            self._thread.start()
            while not (self._orders.halt_order() or self._exits or self._outcome):
                if self._orders.take(AgentOrder.DUMP_STACKS):
                    dump_stacks(self._processes(), self._reporter, self._drain)
                self._wait(timeout_s=1)
            self._stopped.set()
            return self._conclude(oom_kills_before)
        finally:
            self._stopped.set()
            self._reporter.ring_gap_s = 0  # The service is to hear of the last events at once.
            totals = self._close_servers()
            self._reporter.emit(meter.finish(totals))
            if self._feeder:
                if self._thread.is_alive():
                    self._thread.join()
                self._feeder.publish_listing()  # Tells the service which outputs this host has written.

    def _use_servers(self) -> None:
        """Do the second thread's work: wait until the servers are ready, and then feed or watch them."""
        try:
            wait_until_ready(self._servers, self._settings.startup_timeout_s, self._stopped)
            if not self._stopped.is_set():
                self._was_ready = True
                self._reporter.ring_gap_s = _RING_GAP_S
                if self._feeder:
                    self._outcome = self._feeder.run(self._servers, self._stopped)
                else:
                    self._serve()
        except Exception as error:
            self._outcome = error
        finally:
            os.write(self._thread_ended_writer, b".")

    def _serve(self) -> None:
        """Tell the service where to send a replica's requests, and watch its health from then on."""
        stores = [server.model_store_address for server in self._servers]
        ready = ServerReady(
            addresses=tuple(server.open_to_service() for server in self._servers),
            model_store=next((address for address in stores if address), None),
        )
        self._reporter.emit(ready)
        watch_health(self._servers, ready, self._settings.unhealthy_limit_s, self._reporter, self._stopped)

    def _conclude(self, oom_kills_before: int) -> Ending | AgentOrder:
        """Return why the host ends: an order, the second thread's result, or else the first server that exited."""
        if order := self._orders.halt_order():
            self._terminate()
            return order
        if isinstance(self._outcome, Ending):
            return self._outcome
        if self._outcome:
            raise self._outcome
        server, status = next(iter(self._exits.items()))
        when = "while it was serving" if self._was_ready else "before it had passed the ping health check"
        if self._feeder and self._feeder.unanswered:
            oldest_request = next(iter(self._feeder.unanswered))
            when = f"while it had {oldest_request}"
        return Ending(
            kind=EndingKind.SCRIPT_FAILED,
            message=f"The {server.hostname} container ended {when}.",
            exit_code=status.code,
            signal=status.signal,
            oom_killed=status.code == KILLED.code and count_oom_kills() > oom_kills_before,
        )

    def _terminate(self) -> None:
        """Send SIGTERM, and give the servers some time to finish their requests. The order VANISH cuts that short."""
        deadline = time.monotonic() + min(self._plan.config.stop_grace_s, _MAX_GRACE_S)
        for server in self._servers:
            server.isolation.signal_command(signal.SIGTERM)
        while len(self._exits) < len(self._servers) and self._orders.halt_order() is not AgentOrder.VANISH:
            if time.monotonic() >= deadline:
                self._reporter.say("The grace period is over, so the server is killed.")
                return
            self._wait(min(deadline - time.monotonic(), 1))

    def _wait(self, timeout_s: float) -> None:
        """Wait for output, an order, or the end of a server or of the thread, and pass the output on."""
        now = time.monotonic()
        wake_at = min(now + timeout_s, self._reporter.ring_due_at)
        sources = [self._orders.fileno(), self._thread_ended]
        for server in self._servers:
            # A server's output pipe rests, unread, for a moment after a read, so that small writes are gathered.
            if server.pipe.rests_until > now:
                wake_at = min(wake_at, server.pipe.rests_until)
            else:
                sources.append(server.pipe.fileno())
            if server not in self._exits:
                sources.append(server.isolation.fileno())
        ready = select.select(sources, [], [], max(wake_at - now, 0))[0]
        if self._thread_ended in ready:
            os.read(self._thread_ended, 1)
        for server in self._servers:
            if server.isolation.fileno() in ready:
                self._exits[server] = server.isolation.result()
            if server.pipe.rests_until <= now:
                server.pipe.pump()
        self._reporter.flush()
        self._reporter.raise_any_failure()

    def _close_servers(self) -> ResourceTotals:
        """Kill what is left of the servers, and return what they have used together."""
        totals = []
        for server in self._servers:
            with suppress(OSError):  # Its first process has gone, which is being reported already.
                totals.append(server.isolation.clear())
            server.close()
        return ResourceTotals(sum(each.cpu_s for each in totals), sum(each.memory_bytes for each in totals))

    def _processes(self) -> list[psutil.Process]:
        return [process for server in self._servers for process in server.isolation.processes()]

    def _drain(self) -> None:
        for server in self._servers:
            server.pipe.drain()
