"""Joins a job's hosts, so that `xgboost.train` trains one model on the data of them all.

Rabit is XGBoost's library for communication between hosts. One host, the master, runs its tracker, through which the
hosts find one another. The names and arguments here are those of AWS's package, and some arguments have no effect.
"""

from __future__ import annotations

import importlib
import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any

from _trainshed_stand_ins import job_description
from _trainshed_xgboost.versions import LIBRARY

from sagemaker_xgboost_container._meeting import address_of, gather

LOCAL_HOSTNAME = "127.0.0.1"
_USUAL_PORT = 9099
_collective = importlib.import_module("xgboost.collective" if LIBRARY >= (1, 7) else "xgboost.rabit")


def wait_hostname_resolution(sm_hosts: Sequence[str]) -> None:
    """Raise if a host has no address. There is nothing to wait for, as addresses are known before a script starts."""
    for host in sm_hosts:
        address_of(host)


def exchange(hosts: Sequence[str], current_host: str, value: Any) -> dict[str, Any]:
    """Return every host's value, by host. The real package lacks this, and built-in XGBoost uses it."""
    if len(hosts) == 1:
        return {current_host: value}
    return gather(hosts, current_host, master_host=min(hosts), port=_job_port(), value=value)


def rabit_run(
    exec_fun: Callable[..., object],
    args: dict[str, Any],
    include_in_training: bool,
    hosts: Sequence[str],
    current_host: str,
    first_port: int | None = None,
    second_port: int | None = None,
    max_connect_attempts: int | None = None,
    connect_retry_timeout: int = 10,
    update_rabit_args: bool = False,
) -> None:
    """Call `exec_fun(**args)` on each host that has data, and end the process on the others."""
    port = first_port or _job_port()
    has_data = gather(hosts, current_host, master_host=min(hosts), port=port, value=bool(include_in_training))
    training_hosts = [host for host in hosts if has_data[host]]
    if not training_hosts:
        raise RuntimeError("No host received training data.")
    if not include_in_training:
        logging.warning("%s has no training data, and takes no part in the training.", current_host)
        sys.exit(0)
    with Rabit(training_hosts, current_host, port=second_port or port + 1) as cluster:
        if update_rabit_args:
            args["is_master"] = cluster.is_master
        exec_fun(**args)


class RabitHelper:
    """This host's place among the hosts that train together."""

    def __init__(self, is_master: bool, current_host: str, master_port: int) -> None:
        self.is_master = is_master
        self.current_host = current_host
        self.master_port = master_port
        self.rank: int = _collective.get_rank()
        self.world_size: int = _collective.get_world_size()

    def synchronize(self, data: Any) -> list[Any]:
        """Return each host's `data`, in the order of their ranks."""
        if self.world_size == 1:
            return [data]
        return [_collective.broadcast(data, rank) for rank in range(self.world_size)]


class Rabit:
    """A context in which XGBoost works across the hosts. It waits for all of them, however long they take."""

    def __init__(
        self,
        hosts: Sequence[str],
        current_host: str | None = None,
        master_host: str | None = None,
        port: int | None = None,
        max_connect_attempts: int | None = None,
        connect_retry_timeout: int = 3,
    ) -> None:
        self.hosts = sorted(hosts)
        self.current_host = current_host or LOCAL_HOSTNAME
        self.master_host = master_host or self.hosts[0]
        self.port = port or _job_port()
        self._tracker: Any = None

    def start(self) -> RabitHelper:
        if len(self.hosts) == 1:
            return RabitHelper(is_master=True, current_host=self.current_host, master_port=self.port)
        is_master = self.current_host == self.master_host
        # Only the master has the tracker's settings, and every host gets them from it.
        own_settings = self._start_tracker() if is_master else None
        settings_by_host = gather(self.hosts, self.current_host, self.master_host, self.port, own_settings)
        settings = settings_by_host[self.master_host]
        if LIBRARY >= (2, 1):
            _collective.init(**settings, dmlc_task_id=self.current_host)
        elif LIBRARY >= (1, 7):
            _collective.init(**settings)
        else:
            _collective.init([f"{name}={value}".encode() for name, value in settings.items()])
        return RabitHelper(is_master, self.current_host, self.port)

    def stop(self) -> None:
        if len(self.hosts) > 1:
            _collective.finalize()
        if self._tracker is None:
            return
        if LIBRARY >= (2, 1):
            self._tracker.wait_for()
        else:
            self._tracker.join()

    def __enter__(self) -> RabitHelper:
        return self.start()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After an error, the other hosts are still training, and waiting for them would hide it.
        if kind is None:
            self.stop()

    def _start_tracker(self) -> dict[str, Any]:
        """Start the tracker, and return the settings with which the hosts reach it."""
        # XGBoost 0.90 has the tracker only among its sources.
        module = "xgboost.tracker" if LIBRARY >= (1, 0) else "xgboost.dmlc-core.tracker.dmlc_tracker.tracker"
        RabitTracker = importlib.import_module(module).RabitTracker
        address = address_of(self.master_host)
        count = len(self.hosts)
        if LIBRARY >= (2, 1):
            self._tracker = RabitTracker(n_workers=count, host_ip=address, sortby="task")
            self._tracker.start()
            return dict(self._tracker.worker_args())
        self._tracker = RabitTracker(address, count)
        self._tracker.start(count)
        return {
            "DMLC_TRACKER_URI": address,
            "DMLC_TRACKER_PORT": self._tracker.port,
            "DMLC_NUM_WORKER": count,
        }


def _job_port() -> int:
    """Return the job's Rabit port. On a cluster's nodes, which jobs share, each job has its own."""
    return int(job_description()["rabit_port"] or _USUAL_PORT)
