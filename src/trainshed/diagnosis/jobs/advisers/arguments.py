"""Advises on the arguments that a script refused: a training job's hyperparameters, or a processing job's words.

A training job passes the hyperparameter `lr` to its script as `--lr VALUE`. A processing job passes a list
of words as it is. `sharpen.py` tries the advisers here on a failed job, with the diagnosis that its log
gave. Each returns `Advice` (the steps of a fix, and words for the summary), or None if the failure is not
of its kind. A step is None if it cannot be worded for this job, and then the diagnosis keeps its own fix.
"""

import re

from trainshed.diagnosis.jobs.facts import JobFacts, data_channels
from trainshed.diagnosis.jobs.steps import UNKNOWN_VALUE, Advice, Step, edit, setting
from trainshed.diagnosis.names import closest, other_spelling
from trainshed.model.diagnosis import Diagnosis

# A long option, such as `--batch-size`, that is not in the middle of a word.
_OPTION = re.compile(r"(?<![\w-])--[\w-]+")
# As in: argument -o/--optimizer: invalid choice: 'Adam' (choose from 'sgd', 'adam')
_INVALID_VALUE = re.compile(
    r"argument (?:-\w/)?(?P<option>--[\w-]+)\S*: "  # The long name, among the option's names.
    r"invalid (?P<expected>\w+)(?: value)?: "  # "choice", or a type as in "invalid int value".
    r"'(?P<given>[^']*)'(?P<rest>.*)"  # The value, and any list of choices.
)


def refused_arguments(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return the change to the job's arguments, or to the script, that argparse's complaint calls for."""
    if diagnosis.kind != "bad_arguments":
        return None
    complaint = " ".join(each.text for each in diagnosis.evidence)
    if found := re.search(r"unrecognized arguments: (.+)", complaint):
        return _unknown(facts, found[1])
    if found := re.search(r"arguments are required: (.+)", complaint):
        return _missing(facts, _OPTION.findall(found[1]))
    if found := _INVALID_VALUE.search(complaint):
        return _bad_value(facts, **found.groupdict())
    return None


def _unknown(facts: JobFacts, left_over: str) -> Advice | None:
    """Return the advice for the words that argparse had no use for."""
    options = _OPTION.findall(left_over)
    if not options:  # Only values are left over, as "True" is from `--fast True` if --fast is a switch.
        return _switches_with_values(facts)
    known = _scripts_options(facts)
    given = facts.hyperparameters
    steps = []
    notes = []
    for option in options:
        name = option.removeprefix("--")
        meant = other_spelling(option, known) or closest(option, known)
        if meant:
            notes.append(f"The job passed {option}, and the script has {meant}.")
        else:
            notes.append(f"The script has no option {option}.")
        if facts.is_processing:
            steps.append(setting(facts, "replace_argument", old=option, new=meant) if meant else None)
        elif name not in given:  # No hyperparameter passed this option, so changing one would not help.
            return None
        elif name == "model_dir" and given[name].startswith("s3://"):
            notes.append("The SDK's TensorFlow estimator adds it to every job.")
            steps.append(setting(facts, "drop_model_dir") or setting(facts, "drop_hyperparameter", name=name))
        elif meant:
            new = meant.removeprefix("--")
            steps.append(setting(facts, "rename_hyperparameter", old=name, new=new, value=given[name]))
        else:
            steps.append(setting(facts, "drop_hyperparameter", name=name))
    return Advice(steps, note=" ".join(notes))


def _switches_with_values(facts: JobFacts) -> Advice | None:
    """Return the edits for options with action="store_true", which refuse the value that a job passes."""
    steps = []
    for name in facts.hyperparameters:
        # As in `add_argument("--fast", action="store_true")`. The group is the text to replace.
        switch = re.compile(rf"""['"]--{re.escape(name)}['"].*(action\s*=\s*['"]store_true['"])""")
        for file, number, line in facts.upload.lines():
            if found := switch.search(line):
                steps.append(edit(facts, file, number, found[1], 'type=lambda text: text.lower() == "true"'))
    if not steps:
        return None
    return Advice(steps, note="Every hyperparameter arrives with a value, and a switch takes none.")


def _missing(facts: JobFacts, options: list[str]) -> Advice | None:
    """Return the advice for the options that the script requires, and that the job did not pass."""
    steps = []
    for option in options:
        name = option.removeprefix("--")
        if facts.is_processing:
            steps.append(setting(facts, "add_argument", option=option, value=UNKNOWN_VALUE))
        elif renaming := _other_spelling_given(facts, name):
            steps.append(renaming)
        else:
            value = facts.earlier_hyperparameters.get(name) or _folder_for(facts, name) or UNKNOWN_VALUE
            steps.append(setting(facts, "set_hyperparameter", name=name, value=value))
    return Advice(steps) if steps else None


def _folder_for(facts: JobFacts, name: str) -> str | None:
    """Return the job's folder that an option such as model-dir, train-dir or data-dir stands for, or None."""
    subject = re.sub(r"[-_](?:dir|folder)$", "", name)
    channels = list(data_channels(facts.job))
    if subject == "model" and name != subject:
        return "/opt/ml/model"
    if subject == "data" and len(channels) == 1:
        subject = channels[0]
    return f"/opt/ml/input/data/{subject}" if subject in channels else None


def _other_spelling_given(facts: JobFacts, name: str) -> Step | None:
    """Return the step that renames a hyperparameter which was meant to be `name`, if there is one."""
    given = facts.hyperparameters
    old = other_spelling(name, given) or closest(name, given)
    if old is None or f"--{old}" in _scripts_options(facts):
        return None
    return setting(facts, "rename_hyperparameter", old=old, new=name, value=given[old])


def _bad_value(facts: JobFacts, *, option: str, expected: str, given: str, rest: str) -> Advice | None:
    """Return the value that was meant. `expected` is "choice" or a type, and `rest` lists any choices."""
    name = option.removeprefix("--")
    value = None
    if expected == "choice":
        choices = re.findall(r"[\w.+-]+", rest.partition("choose from")[2])
        value = other_spelling(given, choices) or closest(given, choices)
    elif expected == "int":
        value = _as_whole_number(given)
    if value is None:
        value = facts.earlier_hyperparameters.get(name)
    if value is None or value == given:
        return None
    if facts.is_processing:
        return Advice([setting(facts, "replace_argument", old=given, new=value)])
    if name not in facts.hyperparameters:
        return None
    return Advice([setting(facts, "set_hyperparameter", name=name, value=value)])


def _scripts_options(facts: JobFacts) -> list[str]:
    """Return the options in the usage text that argparse printed before its complaint."""
    usage = facts.log.rpartition("usage: ")[2].partition("error:")[0]
    return _OPTION.findall(usage)


def _as_whole_number(text: str) -> str | None:
    """Return "1000" for "1e3" or "1000.0", and None for a text that is no whole number."""
    try:
        number = float(text)
    except ValueError:
        return None
    return str(int(number)) if number.is_integer() else None
