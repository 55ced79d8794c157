"""Measures the processor time, memory, disk and GPUs that a running job uses.

A thread takes samples, and reports them with the peaks so far. It pauses longer after a costly sample.
"""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import psutil
from msgspec.structs import replace

from trainshed.agent.control.reporter import Reporter
from trainshed.agent.isolation.api import ResourceTotals
from trainshed.model.jobs.events import Sampled, Usage
from trainshed.model.plans.plan import Gpu
from trainshed.system.files import tree_bytes

_FIRST_SAMPLE_S = 0.3
_MAX_SHARE_OF_A_CORE = 0.001  # What sampling may use.
_FIRST_DISK_SAMPLE_S = 1
_DISK_INTERVAL_S = 10
_MIN_PAUSE_S = 1
_MAX_PAUSE_S = 30
_MIN_SPAN_S = 1  # The use of cores is averaged over at least this long.
_REPORT_AGE_DIVISOR = 60  # The time between reports is the job's age divided by this.
_MIN_REPORT_INTERVAL_S = 2
_MAX_REPORT_INTERVAL_S = 60


class UsageMeter:
    """Samples a host's processor, memory, disk and GPU use in a thread, and keeps the peaks."""

    def __init__(
        self,
        processes: Callable[[], list[psutil.Process]],
        gpus: Sequence[Gpu],
        *,
        folders: Sequence[Path] = (),
        shared_bytes: int = 0,
    ) -> None:
        """Prepare to measure. Calling `processes` returns the job's current processes.

        The job's disk use is the size of `folders`, plus `shared_bytes` for the inputs that are only mounted.
        """
        self._processes = processes
        self._folders = folders
        self._shared_bytes = shared_bytes
        self._gpus = [gpu for gpu in gpus if not gpu.fake]
        # NVIDIA's library counts the whole card's memory, a desktop's included, so what is used now is left out.
        self._gpu_bytes_before = self._gpu_bytes()
        self._peaks = Usage()
        self._now: dict[str, float] = {}  # The latest sample, by the names of the fields of `Usage`.
        self._started_at = time.monotonic()
        self._cpu_at = self._started_at  # When the processor time was last sampled.
        self._next_disk_at = self._started_at + _FIRST_DISK_SAMPLE_S
        self._ended = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, reporter: Reporter) -> None:
        self._thread = threading.Thread(target=self._keep_sampling, args=(reporter,), daemon=True)
        self._thread.start()

    def finish(self, used: ResourceTotals) -> Usage:
        """Stop sampling, and return the peaks.

        `used` is what the kernel counted for the ended job. It catches a short peak of a single process, which
        can fall between two samples.
        """
        self._ended.set()
        if self._thread:
            self._thread.join()
        self._update_peaks(cpu_s=used.cpu_s, memory_bytes=used.memory_bytes, disk_bytes=self._disk_bytes())
        average_cores = used.cpu_s / max(time.monotonic() - self._started_at, _MIN_SPAN_S)
        self._update_peaks(cpu_cores=round(average_cores, 2))
        return self._peaks

    def _keep_sampling(self, reporter: Reporter) -> None:
        pause_s = _FIRST_SAMPLE_S
        reported_at = 0.0
        while not self._ended.wait(pause_s):
            cpu_before_s = time.thread_time()
            with suppress(psutil.Error):
                self._sample_processes()
            self._sample_gpus()
            if time.monotonic() > self._next_disk_at:
                self._sample_disk()
            self._update_peaks(**self._now)
            cpu_s = time.thread_time() - cpu_before_s
            pause_s = min(max(_MIN_PAUSE_S, cpu_s / _MAX_SHARE_OF_A_CORE), _MAX_PAUSE_S)
            if time.monotonic() - reported_at > self._report_interval_s():
                reporter.emit(self._peaks, Sampled(dict(self._now)), can_wait=True)
                reported_at = time.monotonic()

    def _report_interval_s(self) -> float:
        """Return the time between reports. It grows, so that a week's job has only some thousands of points."""
        age_s = time.monotonic() - self._started_at
        return min(max(age_s / _REPORT_AGE_DIVISOR, _MIN_REPORT_INTERVAL_S), _MAX_REPORT_INTERVAL_S)

    def _sample_processes(self) -> None:
        processes = self._processes()
        cpu_s = 0.0
        memory_bytes = 0
        if not processes:
            return
        for process in processes:
            with suppress(psutil.Error):
                cpu_s += sum(process.cpu_times()[:4])  # User and system time, with that of ended children.
                # Forked workers share most of their pages, which RSS counts in full for each of them.
                # PSS (proportional set size) divides a shared page among the processes that use it.
                memory = process.memory_full_info() if len(processes) > 1 else process.memory_info()
                memory_bytes += getattr(memory, "pss", memory.rss)
        now = time.monotonic()
        # Processor time is a running total, so its peak is the total as of the earlier samples.
        cores = (cpu_s - self._peaks.cpu_s) / max(now - self._cpu_at, _MIN_SPAN_S)
        self._now.update(cpu_cores=round(max(cores, 0), 2), memory_bytes=memory_bytes)
        self._update_peaks(cpu_s=cpu_s)
        self._cpu_at = now

    def _sample_gpus(self) -> None:
        percents = self._ask_gpus(lambda nvml, device: nvml.nvmlDeviceGetUtilizationRates(device).gpu)
        if percents:
            self._now["gpu_percent"] = max(percents.values())
        added = [used - self._gpu_bytes_before.get(uuid, 0) for uuid, used in self._gpu_bytes().items()]
        if added:
            self._now["gpu_memory_bytes"] = max(0, *added)

    def _sample_disk(self) -> None:
        started_at = time.monotonic()
        self._now["disk_bytes"] = self._disk_bytes()
        took_s = time.monotonic() - started_at
        self._next_disk_at = started_at + max(_DISK_INTERVAL_S, took_s / _MAX_SHARE_OF_A_CORE)

    def _gpu_bytes(self) -> dict[str, int]:
        return self._ask_gpus(lambda nvml, device: nvml.nvmlDeviceGetMemoryInfo(device).used)

    def _ask_gpus(self, question: Callable[[ModuleType, object], int]) -> dict[str, int]:
        """Return the answer of each GPU that has one, by its UUID.

        A MIG device, which is a slice of a GPU, has no utilization.
        """
        answers = {}
        for gpu in self._gpus:
            import pynvml  # Imported here, so that a job without GPUs never loads it.

            with suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                answers[gpu.uuid] = question(pynvml, pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid))
        return answers

    def _disk_bytes(self) -> int:
        return self._shared_bytes + sum(map(tree_bytes, self._folders))

    def _update_peaks(self, **values: float) -> None:
        higher = {name: value for name, value in values.items() if value > getattr(self._peaks, name)}
        self._peaks = replace(self._peaks, **higher)


def count_oom_kills() -> int:
    """Return how many processes the kernel has killed for memory since the machine started."""
    with suppress(OSError, StopIteration), open("/proc/vmstat") as counters:
        return int(next(line for line in counters if line.startswith("oom_kill ")).split()[1])
    return 0
