"""Tells a webhook or a command that a job has ended: at least once, also across a crash."""

import asyncio
import json
import logging
import math
import os
import signal
import tempfile
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from trainshed.model.data import escapes
from trainshed.model.jobs.job import Job
from trainshed.protocol.job_summary import aws_spelling
from trainshed.protocol.sagemaker.common.job_details import cause_of, phase_word, plain
from trainshed.protocol.sagemaker.common.spelling import aws_name
from trainshed.service.metrics.curves import latest_metrics
from trainshed.service.process.addresses import Addresses
from trainshed.service.process.disk_reserve import DiskReserve
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.process.tasks import Tasks
from trainshed.store.records.notifications import Notification
from trainshed.store.store import Store
from trainshed.system.home import Home

_log = logging.getLogger(__name__)
_WEBHOOK_PAUSES_S = (0, 1, 10, 60, 300)
_WEBHOOK_TIMEOUT_S = 15
_COMMAND_TIMEOUT_S = 60
_COMMANDS_AT_ONCE = 4
_OUTPUT_BYTES = 500  # So much of the end of a failed command's output is logged.
_RETRIED_CLIENT_ERRORS = (408, 429)  # Request Timeout and Too Many Requests.
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Notifications:
    """Stores a message when a job ends, and delivers the stored ones in the background."""

    def __init__(
        self,
        home: Home,
        store: Store,
        config: LiveConfig,
        addresses: Addresses,
        reserve: DiskReserve,
        tasks: Tasks,
    ) -> None:
        self.failures: Counter[str] = Counter()  # By target, since the service started.
        self._home = home
        self._store = store
        self._config = config
        self._addresses = addresses
        self._reserve = reserve
        self._tasks = tasks
        self._queued = asyncio.Event()
        self._last_id = 0  # Of the newest one whose delivery has begun.
        self._commands = asyncio.Semaphore(_COMMANDS_AT_ONCE)

    def queue(self, job: Job) -> None:
        """Store the notifications of a job's ending. Call it in the transaction that ends the job."""
        config = self._config.current
        if job.spec.is_replica or aws_name(job.status) not in config.notify_on:
            return
        for target, setting in (("webhook", config.notify_url), ("command", config.notify_command)):
            if setting:
                self._store.notifications.add(target, json.dumps(_without_escapes(self._message(job))))
                self._queued.set()

    async def deliver(self) -> None:
        """Deliver notifications for ever, beginning with those that an earlier service left."""
        while True:
            self._queued.clear()
            for notification in self._store.notifications.after(self._last_id):
                self._tasks.spawn(partial(self._deliver_one, notification), "notification")
                self._last_id = notification.id
            await self._queued.wait()

    def _message(self, job: Job) -> dict[str, Any]:
        status = aws_name(job.status)
        diagnosis = job.diagnosis if job.failure_reason else None
        text = " ".join(escapes.plain(f"{job.name}: {status}. {cause_of(job) or ''}").split())
        metrics = latest_metrics(self._store.metrics, job.id)
        address = self._addresses.public_url
        return {
            # Chat services show `text`, and would act on a log's <!channel> or <link>.
            "text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
            "job": job.name,
            "kind": job.spec.kind.value,
            "arn": job.spec.arn,
            "status": status,
            "secondary_status": aws_spelling(phase_word(job, job.phase)),
            "created_at": job.created_at,
            "ended_at": job.ended_at,
            "attempts": len(job.attempts),
            "failure_reason": job.failure_reason,
            "diagnosis": plain(diagnosis),
            "metrics": {name: point.value for name, point in metrics.items() if math.isfinite(point.value)},
            "url": f"{address}/_trainshed/console/#/jobs/{job.spec.kind.value}%2F{job.id}",
        }

    async def _deliver_one(self, notification: Notification) -> None:
        target = notification.target
        message = notification.message
        if target == "webhook":
            problem = await self._post_to_webhook(message)
        else:
            problem = await self._run_command(message)
        if problem:
            self.failures[target] += 1
            _log.error("The %s was not told that %s ended: %s", target, json.loads(message)["job"], problem)
        await self._reserve.retry_write(partial(self._store.notifications.delete, notification.id))

    async def _post_to_webhook(self, message: str) -> str:
        """Send the message to the webhook, with retries. Return what went wrong, or an empty text.

        The text leaves out the URL, which is often a secret.
        """
        problem = ""
        for pause_s in _WEBHOOK_PAUSES_S:
            await asyncio.sleep(pause_s)
            if not (url := self._config.current.notify_url):
                return ""
            try:
                async with (
                    aiohttp.ClientSession(
                        timeout=aiohttp.ClientTimeout(total=_WEBHOOK_TIMEOUT_S),
                        # Use the proxy that the environment variables name, except to reach this machine.
                        trust_env=urlsplit(url).hostname not in _LOOPBACK,
                    ) as session,
                    session.post(
                        url, data=message, headers={"Content-Type": "application/json"}, allow_redirects=False
                    ) as answer,
                ):
                    if answer.status < 300:
                        return ""
                    problem = f"it answered with status {answer.status}. Check notify_url."
                    is_worth_retrying = answer.status >= 500 or answer.status in _RETRIED_CLIENT_ERRORS
                    if not is_worth_retrying:
                        break
            except (aiohttp.ClientError, asyncio.TimeoutError, ValueError) as error:
                problem = f"it could not be reached ({type(error).__name__}). Check notify_url."
        return problem

    async def _run_command(self, message: str) -> str:
        """Run the notify command. Return what went wrong, or an empty text.

        The job's text reaches it only as data: on standard input, and in variables.
        """
        if not (command := self._config.current.notify_command):
            return ""
        fields = json.loads(message)
        variables = {"TRAINSHED_JOB": fields["job"], "TRAINSHED_STATUS": fields["status"]}
        async with self._commands:
            # The output goes to a file. A pipe would not end while a child that the command left behind has it open.
            with tempfile.TemporaryFile() as output:
                try:
                    process = await asyncio.create_subprocess_exec(
                        *command,
                        stdin=asyncio.subprocess.PIPE,
                        stdout=output,
                        stderr=output,
                        cwd=self._home.root,
                        env=os.environ | variables,
                        start_new_session=True,
                    )
                except (OSError, ValueError) as error:
                    return f"it did not start ({error}). Check notify_command."
                try:
                    await asyncio.wait_for(process.communicate(f"{message}\n".encode()), _COMMAND_TIMEOUT_S)
                except asyncio.TimeoutError:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    await process.wait()
                    return f"it was killed after {_COMMAND_TIMEOUT_S} s."
                output.seek(max(os.fstat(output.fileno()).st_size - _OUTPUT_BYTES, 0))
                last_output = output.read().decode(errors="replace")
        if process.returncode:
            return f"it exited with code {process.returncode}, saying {last_output!r}."
        return ""


def _without_escapes(value: Any) -> Any:
    """Return a message without terminal escapes, since a command may print any part of it."""
    if isinstance(value, str):
        return escapes.plain(value)
    if isinstance(value, dict):
        return {_without_escapes(key): _without_escapes(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_without_escapes(item) for item in value]
    return value
