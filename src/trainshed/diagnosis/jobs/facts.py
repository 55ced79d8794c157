"""What the service knows of a failed job.

`service/jobs/attempts/job_facts.py` gathers these facts, and the functions in `advisers/` read them to
word a fix for this job. "The upload" is the code that was sent with the job.
"""

import os
import re
from collections.abc import Callable, Iterator

import msgspec

from trainshed.model.diagnosis import Frame
from trainshed.model.jobs.ending import Ending
from trainshed.model.jobs.job import Job, MetricPoint
from trainshed.model.plans.hyperparameters import unquote_hyperparameter
from trainshed.model.plans.toolkit import REMOTE_BOOTSTRAP_CHANNEL, STEP_FILES_CHANNEL
from trainshed.model.resources import Kind

DRIVERS_CHANNEL = "sm_drivers"  # Marks a job of the SDKs' ModelTrainer.
REQUIREMENTS = "requirements.txt"
# The SDKs and we pass code in these channels, so they hold none of the user's data.
_CODE_CHANNELS = frozenset(
    {"code", "entrypoint", "sm_rf_user_ws", DRIVERS_CHANNEL, REMOTE_BOOTSTRAP_CHANNEL, STEP_FILES_CHANNEL}
)
# The start of a path in the job's code: the folder that each kind of job has for that, such as /opt/ml/code/ or
# /opt/ml/processing/input/code/, or "./". Both are optional, so it matches any path.
_CODE_FOLDER = re.compile(r"^(?:.*/ml/(?:input/data/|processing/input/|model/)?code/)?(?:\./)?")


class UploadedCode(msgspec.Struct, frozen=True, kw_only=True):
    """The code that a job was given. It is empty if the service has no copy of that."""

    script: str | None = None  # The file that was started, or a model's handler.
    names: tuple[str, ...] = ()  # The paths of its files, relative to the source folder.
    texts: dict[str, bytes] = {}  # The content of its small scripts and settings files.
    origin: str | None = None  # The folder that it was packed from, if our own client did that.
    names_requirements: bool = False  # Whether ModelTrainer's SourceCode names a requirements file.

    def lines(self) -> Iterator[tuple[str, int, str]]:
        """Yield (file name, line number, line) for each line of each file in `texts`."""
        for name in self.texts:
            for number, line in enumerate(self.text_of(name).split("\n"), 1):
                yield name, number, line

    def text_of(self, name: str) -> str:
        """Return a file's text, or "" if it is not among `texts`."""
        return self.texts.get(name, b"").decode(errors="replace")


class JobFacts(msgspec.Struct, frozen=True, kw_only=True):
    """A failed job, and all that is known around it."""

    job: Job
    reference: str  # The name to give commands for this job: NAME, or KIND/NAME.
    ending: Ending  # How the host that failed has ended.
    log: str  # The end of that host's log.
    upload: UploadedCode
    source_folder: str | None  # Where the user keeps the uploaded code, if that is known.
    # Says whether the submitter's machine has an absolute path. It says no where the service may not look.
    exists: Callable[[str], bool]
    last_success: Job | None  # The submitter's last job of this script that worked.
    model_files: tuple[str, ...]  # The files in the model, if the job serves one.
    trained_by: Job | None  # The job that made that model.
    memory: tuple[MetricPoint, ...]  # Samples of the job's memory use, in bytes, oldest first.
    disk: tuple[MetricPoint, ...]  # The same for its disk use.
    on_cluster: bool  # It ran on a node of a Ray cluster, and not on the service's machine.
    is_step: bool  # A pipeline made it.
    is_trial: bool  # A tuning job made it.

    @property
    def is_function(self) -> bool:
        """Whether it is a remote function, of an SDK or of ours."""
        return self.job.spec.options.function or self._has_channel(REMOTE_BOOTSTRAP_CHANNEL)

    @property
    def is_model_trainer(self) -> bool:
        return self._has_channel(DRIVERS_CHANNEL)

    @property
    def is_processing(self) -> bool:
        return self.job.spec.kind is Kind.PROCESSING

    @property
    def in_container(self) -> bool:
        return bool(self.job.environment and self.job.environment.container)

    @property
    def hyperparameters(self) -> dict[str, str]:
        """The hyperparameters that the user chose, as the script gets them."""
        return users_hyperparameters(self.job)

    @property
    def earlier_hyperparameters(self) -> dict[str, str]:
        """The hyperparameters of `last_success`, or none if there is no such job."""
        return users_hyperparameters(self.last_success) if self.last_success else {}

    def shown(self, path: str) -> str:
        """Return an absolute path as the submitter would type it: relative, if it is in their working folder."""
        working = self.job.spec.options.working_folder
        if working and os.path.commonpath([working, path]) == os.path.normpath(working):
            return os.path.relpath(path, working)
        return path

    def shown_uri(self, uri: str) -> str:
        """Return a channel's URI as the submitter would type it. Our own clients take a plain path."""
        if uri.startswith("file://") and self.job.spec.options.client in ("command", "python"):
            return self.shown(uri.removeprefix("file://"))
        return uri

    def uploaded_file_of(self, frame: Frame | None) -> str | None:
        """Return the file of the upload in which a traceback's frame lies, or None."""
        name = relative_to_code(frame.file) if frame else None
        return name if name in self.upload.names else None

    def users_copy(self, name: str) -> str:
        """Return the path under which the user finds a file of the upload."""
        if self.source_folder is None:
            return name
        return self.shown(os.path.join(self.source_folder, name))

    def _has_channel(self, name: str) -> bool:
        return any(channel.name == name for channel in self.job.spec.channels)


def relative_to_code(path: str) -> str:
    """Return a path in the job's code folder relative to that folder. Any other path is left as it is."""
    return _CODE_FOLDER.sub("", path)


def data_channels(job: Job) -> dict[str, str]:
    """Return the URI of each channel or input that holds the user's data, by its name."""
    return {each.name: str(each.source) for each in job.spec.channels if each.name not in _CODE_CHANNELS}


def users_hyperparameters(job: Job) -> dict[str, str]:
    """Return the hyperparameters that the user chose, as the script gets them."""
    return {
        name: unquote_hyperparameter(value)
        for name, value in job.spec.hyperparameters.items()
        if not name.startswith("sagemaker_")
    }
