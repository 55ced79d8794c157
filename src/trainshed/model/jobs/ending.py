"""How an attempt can end."""

import enum

from trainshed.model.record import Record


class EndingKind(enum.Enum):
    """Why a host or an attempt ended. Retries and the final status follow from it."""

    SUCCEEDED = "succeeded"
    SCRIPT_FAILED = "script_failed"
    SCRIPT_FAILED_RETRYABLY = "script_failed_retryably"  # It matched an exit code or pattern to retry.
    INSTALL_FAILED = "install_failed"
    SETUP_FAILED = "setup_failed"  # The request cannot work: no data, a bad archive, no GPU.
    UPLOAD_FAILED = "upload_failed"
    EXPORT_FAILED = "export_failed"  # The results are stored, but not in the local output folder.
    DISK_FULL = "disk_full"
    STOPPED = "stopped"
    MAX_RUNTIME_EXCEEDED = "max_runtime_exceeded"
    MAX_WAIT_EXCEEDED = "max_wait_exceeded"  # The MaxWaitTimeInSeconds of a spot job ran out.
    MAX_PENDING_EXCEEDED = "max_pending_exceeded"  # It waited too long in the queue.
    INTERRUPTED = "interrupted"  # As a spot instance is. The job gets another attempt.
    HOST_LOST = "host_lost"
    STORE_OUTAGE = "store_outage"  # The agent could not get what it needed from the store.
    AGENT_ERROR = "agent_error"


# Faults of the machine or of trainshed, and not of the job. A RetryStrategy covers them.
PLATFORM_FAULTS = frozenset({EndingKind.HOST_LOST, EndingKind.STORE_OUTAGE, EndingKind.AGENT_ERROR})
# After these endings, the host's folder is kept, since it may hold the only copy of the model.
KEEPS_FILES = frozenset({EndingKind.UPLOAD_FAILED, EndingKind.DISK_FULL})
# The job's own program, or the install of its requirements, exited with an error.
PROGRAM_FAILURES = frozenset({EndingKind.SCRIPT_FAILED, EndingKind.INSTALL_FAILED})
# The endings that give a job the status Stopped.
STOPS = frozenset({EndingKind.STOPPED, EndingKind.MAX_RUNTIME_EXCEEDED, EndingKind.MAX_WAIT_EXCEEDED})


class Ending(Record, frozen=True, kw_only=True):
    """How one host, one attempt or a whole job ended."""

    kind: EndingKind
    message: str = ""
    host: str | None = None
    exit_code: int | None = None  # After a signal, it is 128 plus the signal's number.
    signal: int | None = None
    oom_killed: bool = False  # It was killed for lack of memory.
    failure_text: str | None = None  # The start of /opt/ml/output/failure, if the job wrote it.
    exit_message: str | None = None  # The start of /opt/ml/output/message, if a processing job wrote it.
    command: str | None = None  # The script's command line, in script mode only.
    # True keeps the hosts' files whatever the `kind`, as when a script failed and then its upload failed too.
    rescued: bool = False

    @property
    def keeps_files(self) -> bool:
        """Whether the hosts' folders must stay, since they may hold the only copy of a result."""
        return self.rescued or self.kind in KEEPS_FILES
