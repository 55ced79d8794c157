"""The records that say why a job failed.

The `diagnosis` package reads a job's log and its `Facts`, and gives a `Diagnosis`.
"""

from typing import Literal

import msgspec

from trainshed.model.resources import Kind

# "cause": the log shows why the job failed. "cause_absent": it failed, and the log does not show why.
# "no_failure": it did not fail.
Verdict = Literal["cause", "cause_absent", "no_failure"]
# Where a job ran. "plain" is a shell or a notebook, with no scheduler that the log shows.
Platform = Literal["trainshed", "sagemaker", "slurm", "kubernetes", "plain"]


class Evidence(msgspec.Struct, frozen=True):
    """Words from the log that support a verdict. Lines count from 1."""

    line: int
    text: str


class Frame(msgspec.Struct, frozen=True):
    """One step of a Python traceback. `function` and `source` are empty where the log has none."""

    file: str
    line: int
    function: str = ""
    source: str = ""


class Diagnosis(msgspec.Struct, frozen=True):
    """Why a job failed.

    `kind` is the class of the cause, such as "bad_arguments". It is "unknown" when the log does not show the cause,
    and "none" when nothing failed.
    """

    verdict: Verdict
    kind: str
    summary: str
    evidence: tuple[Evidence, ...] = ()
    fix: str = ""
    retry_helps: bool = False
    frame: Frame | None = None
    exception: str | None = None
    # The name of the rule that gave the kind, if one did.
    rule: str | None = None
    # Whether the evidence proves the verdict: that this cause ended the job, or that the job did not fail.
    sure: bool = False
    # For a cause that is not sure: what the log does not show, and where to look for it.
    missing: str = ""
    # Where the job ran, which decides how the fix is worded.
    platform: Platform = "plain"


class Change(msgspec.Struct, frozen=True):
    """One way in which a failed job differs from an earlier one that worked."""

    part: str  # "code", "hyperparameter", "variable", "setting", "data" or "package".
    text: str
    diff: tuple[str, ...] = ()  # For code: the first lines of a unified diff.


class Comparison(msgspec.Struct, frozen=True):
    """What has changed since the last job of the same script that worked."""

    since: str  # That job's name, or KIND/NAME if a job of another kind has the name too.
    changes: tuple[Change, ...]


class Explanation(msgspec.Struct, frozen=True):
    """The service's answer to `trainshed why JOB`. Both members are None for a job that has not failed."""

    diagnosis: Diagnosis | None
    comparison: Comparison | None  # Also None if the script has never worked.


class Facts(msgspec.Struct, frozen=True, kw_only=True):
    """What is known of a job besides its log. A field that is None is not known."""

    kind: Kind | None = None
    platform: Platform | None = None
    failed: bool | None = None
    exit_code: int | None = None
    signal: int | None = None
    oom_killed: bool = False
    peak_memory_bytes: int | None = None
    memory_total_bytes: int | None = None
    # Each channel's files, relative to its folder. The lists may be capped.
    channels: dict[str, tuple[str, ...]] | None = None
    channel_folders: dict[str, str] = {}  # By channel, for those whose folder the request chose.
    exit_message: str | None = None  # The start of /opt/ml/output/message, if a processing job wrote it.
    source_files: tuple[str, ...] | None = None
    hyperparameters: dict[str, str] | None = None
    first_failed_host: str | None = None
    # The number of the first line given, for when only the log's tail is passed.
    first_line: int = 1
    job_name: str | None = None

    @property
    def is_server(self) -> bool:
        """Whether the log is that of a model's server."""
        return self.kind in (Kind.REPLICA, Kind.TRANSFORM)
