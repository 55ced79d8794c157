"""Advises on an environment variable that a script read, and that its job did not have.

`sharpen.py` tries the advisers here on a failed job, with the diagnosis that its log gave. Each returns
`Advice` (the steps of a fix, and words for the summary), or None if the failure is not of its kind.
SageMaker gives a training job variables whose names start with SM_, such as SM_HP_EPOCHS for the
hyperparameter `epochs`.
"""

import re

from trainshed.diagnosis.jobs.advisers.channels import channel_folders
from trainshed.diagnosis.jobs.facts import JobFacts
from trainshed.diagnosis.jobs.steps import UNKNOWN_VALUE, Advice, edit, setting
from trainshed.model.diagnosis import Diagnosis

# The end of the traceback of `os.environ[NAME]`. Any other KeyError comes from a plain dictionary.
_READ_OF_ENVIRON = re.compile(
    r'\bos(?:\.py|>)", line \d+, in __getitem__\n'  # The frame's file is os.py or <frozen os>.
    r"(?:.*\n)?"  # The frame's line of source, if it is shown.
    r"KeyError"
)
_OUTPUT_VARIABLES = ("SM_MODEL_DIR", "SM_OUTPUT_DATA_DIR", "SM_OUTPUT_DIR")


def missing_variable(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return how to pass the variable, or what to read in its place."""
    found = re.fullmatch(r"KeyError: '([\w-]+)'", diagnosis.exception or "")
    if not found or not _READ_OF_ENVIRON.search(facts.log):
        return None
    name = found[1]
    if not name.startswith("SM_"):
        summary = (
            f"The script reads the variable {name}, which the job was not given."
            " It does not inherit your shell's."
        )
        step = setting(facts, "set_variable", name=name, value=UNKNOWN_VALUE)
        return Advice([step], summary, kind="bad_arguments")
    if facts.is_processing:
        return _training_variable_in_processing(facts, name)
    if name.startswith("SM_HP_"):
        return _hyperparameter_variable(diagnosis, facts, name)
    return None


def _training_variable_in_processing(facts: JobFacts, name: str) -> Advice | None:
    """Return how to set an SM_ variable to the processing job's folder that has the same purpose."""
    folders = {f"SM_CHANNEL_{channel.upper()}": folder for channel, folder in channel_folders(facts).items()}
    if len(facts.job.spec.outputs) == 1:
        folders |= dict.fromkeys(_OUTPUT_VARIABLES, facts.job.spec.outputs[0].local_path)
    step = setting(facts, "set_variable", name=name, value=folders.get(name, UNKNOWN_VALUE))
    return Advice([step], f"The script reads {name}, and only training jobs are given SM_ variables.")


def _hyperparameter_variable(diagnosis: Diagnosis, facts: JobFacts, name: str) -> Advice | None:
    """Return the hyperparameter to add for SM_HP_NAME, or the variable's real spelling."""
    wanted = name.removeprefix("SM_HP_").lower()
    for given in facts.hyperparameters:
        if given.lower().replace("-", "_") != wanted.replace("-", "_"):
            continue
        real = f"SM_HP_{given.upper()}"
        script = facts.uploaded_file_of(diagnosis.frame)
        if real == name:
            return None  # The spelling is right, so it does not explain the failure.
        if not (script and diagnosis.frame and name in diagnosis.frame.source):
            return None  # We know of no line of the user's code in which to correct it.
        summary = f"The script reads {name}, and the variable of the hyperparameter {given} is {real}."
        return Advice([edit(facts, script, diagnosis.frame.line, name, real)], summary)
    # The job has no such hyperparameter. Suggest the value from the last job that worked, if that had one.
    value = facts.earlier_hyperparameters.get(wanted, UNKNOWN_VALUE)
    step = setting(facts, "set_hyperparameter", name=wanted, value=value)
    return Advice([step], f"The script reads {name}, and the job has no hyperparameter {wanted}.")
