"""Why a job failed on AWS, from its FailureReason and the logs of all its hosts."""

import heapq
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from msgspec.structs import replace

from trainshed.client.aws.account import Aws
from trainshed.diagnosis.reader import diagnose
from trainshed.diagnosis.rules.loading import Rule
from trainshed.model.data.locations import S3Location
from trainshed.model.data.prefix import local_names
from trainshed.model.diagnosis import Diagnosis, Evidence, Facts
from trainshed.model.errors import TrainshedError
from trainshed.protocol.sagemaker.common.paths import request_location
from trainshed.protocol.sagemaker.training.rerun import channel_uris

_FILES_LISTED = 100


def diagnose_failed_job(aws: Aws, description: dict[str, Any], rules: Sequence[Rule]) -> Diagnosis:
    """Return the best diagnosis of the job's FailureReason and of its logs."""
    reason = description.get("FailureReason", "")
    facts = Facts(
        platform="sagemaker",
        failed=True,
        channels=_channel_files(aws, description),
        hyperparameters=description.get("HyperParameters", {}),
    )
    quoted_reason = f"FailureReason: {' '.join(reason.split())}"
    # The reason is read as if it were a log. It has no line in the real log, so the summary quotes it instead.
    by_reason = diagnose(f"Reason: {reason}", facts=facts, rules=rules)
    by_reason = replace(by_reason, evidence=(), summary=f"{by_reason.summary} {quoted_reason}")
    # A script's failure starts with AlgorithmError. Any other is SageMaker's own, so the script's log is not needed.
    if by_reason.verdict == "cause" and not reason.startswith("AlgorithmError"):
        return by_reason
    try:
        log = _MergedLog(aws, aws.log_streams(description["TrainingJobName"]))
        by_log = log.locate(diagnose(log.blocks(), facts=facts, rules=rules))
    except TrainshedError as error:
        return replace(by_reason, fix=f"{by_reason.fix} (The log was not read. {error})")
    if by_log.verdict == "cause":
        return by_log
    if by_reason.verdict == "cause" or by_reason.retry_helps:
        return by_reason
    if not log.streams:
        return replace(by_reason, fix="The job has no log: it did not start, or its role may not write one.")
    fix = (
        "Every host's whole log was read. Have the script print why it exits, or try `trainshed rerun --aws`."
    )
    return replace(by_log, summary=f"{by_log.summary} {quoted_reason}", fix=fix)


def _channel_files(aws: Aws, description: dict[str, Any]) -> dict[str, tuple[str, ...]] | None:
    """Return the names of each channel's first files, or None if some channel cannot be listed."""
    uris = channel_uris(description)
    files = {}
    if len(uris) < len(description.get("InputDataConfig", ())):
        return None  # Some channel is not a prefix in S3.
    try:
        for name, uri in uris.items():
            prefix = request_location(uri, name, owner=False)  # This refuses local paths.
            assert isinstance(prefix, S3Location)
            keys = [each.key for each in islice(aws.objects(prefix), _FILES_LISTED)]
            files[name] = tuple(each for each in local_names(prefix.key, keys) if each)
    except TrainshedError:
        return None  # A user who may read the logs may still be denied the data.
    return files


class _MergedLog:
    """The logs of all hosts, merged by time, so that the first host to fail comes before those that followed."""

    def __init__(self, aws: Aws, streams: list[str]) -> None:
        self._aws = aws
        self.streams = streams
        # For each line of the merged log, the index of its stream. "H" stores each in two bytes.
        self._stream_of_line = array("H")

    def blocks(self) -> Iterator[bytes]:
        """Yield the merged log. With several hosts, a line starts with its host's name."""
        for _, index, lines in heapq.merge(*map(self._events, range(len(self.streams)))):
            self._stream_of_line.extend([index] * len(lines))
            # This is how Docker Compose labels a host in the SDK's local mode, which `diagnose` understands.
            prefix = f"algo-{index + 1}-0 | " if len(self.streams) > 1 else ""
            yield "".join(f"{prefix}{line}\n" for line in lines).encode(errors="replace")

    def locate(self, diagnosis: Diagnosis) -> Diagnosis:
        """Return the diagnosis with line numbers that count within each host's log. Read `blocks` first."""
        if len(self.streams) < 2 or not diagnosis.evidence:
            return diagnosis
        owners = self._stream_of_line
        indexes = [owners[each.line - 1] for each in diagnosis.evidence]
        # A line's number in its own stream is the count of that stream's lines up to it.
        evidence = tuple(
            Evidence(owners[: each.line].count(index), each.text)
            for each, index in zip(diagnosis.evidence, indexes, strict=True)
        )
        where = " and ".join(self.streams[index] for index in dict.fromkeys(indexes))
        return replace(diagnosis, evidence=evidence, summary=f"{diagnosis.summary} (In the log {where}.)")

    def _events(self, index: int) -> Iterator[tuple[int, int, list[str]]]:
        """Yield the time, the stream's index and the lines of each event of one stream."""
        for at, text in self._aws.log_events(self.streams[index]):
            yield at, index, re.split(r"\r\n?|\n", text.rstrip("\r\n"))
