"""Tells from its last lines whether a log with no failure is complete, or breaks off. `judging.py` calls it.

A job that is killed prints nothing about it, so the only sign is that the work was still under way. The
plan is the number of epochs or steps that the log says the job would do. This log ends short of its plan:

    Epoch 2/10: loss 0.61
    Epoch 3/10: loss 0.52

`Aftermath` is an index of the log. It knows which lines are training steps or ordinary output, which line
says that the work finished, and where the last run starts if several have appended to the log.

`{find_ending}` and `{check_ending}` name phrases in `rules/data/phrases.toml`, which are filled in later.
"""

import re

from trainshed.diagnosis.evidence.aftermath import Aftermath
from trainshed.diagnosis.evidence.clues import LogScan, quote
from trainshed.diagnosis.text.lines import letters_of
from trainshed.diagnosis.verdicts import cause_absent, no_failure
from trainshed.model.diagnosis import Diagnosis

# What wandb, launchers, schedulers and `time` print only after the program has exited.
_EXITED = re.compile(
    r"^wandb: (?:Find logs|Synced|You can sync)"
    r"|^real +\d+m|^Wall time: "  # A shell's and a notebook's timing: `real 3m2.1s`
    r"|worker group successfully finished|Process \d+ exits successfully"  # torchrun and DeepSpeed.
    r"|^Successfully completed\.|State ?: COMPLETED"  # The schedulers LSF and Slurm.
)
# SageMaker always reports the end of a job whose start it has reported.
_SAGEMAKER_STARTED = re.compile(
    r"^Starting - Starting the training job|^Invoking script with the following command"
)
# How much is done (group 1) of how much (group 2). In this file, \W{0,9} allows punctuation such as ": [".
_COUNT_OF_TOTAL = re.compile(
    r"(?i)(?:(?:epoch|step|iter|iteration|batch|episode|update)s?\W{0,9}"  # After a unit: `Step 3 of 10`
    r"|[|\[] ?"  # After a progress bar or a bracket: `| 3/10` or `[3/10]`
    r"|\d% +"  # After a percentage: `30% 3/10`
    r"|^)"  # At the line's start, as Keras prints it: `3/10 [==>...]`
    r"(\d{1,9}) ?(?:/|of) ?(\d{1,9})"
    r"(?![\d/])"  # Not a date, such as 05/01/2024.
)
_EPOCH_OF_TOTAL = re.compile(r"(?i)epoch\W{0,9}(\d{1,9}) ?(?:/|of) ?(\d{1,9})")  # `Epoch [3/10]`
# `Epoch 3`, or the round that XGBoost and LightGBM put in brackets: `[3] train-rmse:0.3`
_EPOCH = re.compile(r"(?i)(?:epoch\W{0,9}|^\[(?=\d+\]))(\d{1,9})")
# A line that holds only the epoch's number: `--- Epoch 3/10 ---`
_EPOCH_HEADING = re.compile(r"(?i)\W*epoch\W{0,9}\d+(?: ?/ ?\d+)?\W*$")
_ROW_OF_NUMBERS = re.compile(r"[\d\s.,;e+-]+$")  # `12, 0.52, 1e-05`
_STEP = re.compile(r"(?i)(?:step|iter|iteration|batch|episode|update)s?\W{0,9}(\d{1,9})")
# The totals in a program's printed settings.
# For example, `num_train_epochs=3` or `'epochs': 10`.
_PLANNED_EPOCHS = re.compile(
    r"(?i)\b(?:(?:num|max|n|total|num_train)[_ -]?)?epochs['\"]? ?[=: ] *(\d{1,9})\b"
)
# For example, `max_steps: 500` or `Total optimization steps = 500`.
_PLANNED_STEPS = re.compile(
    r"(?i)\b(?:max|total|num)[_ -](?:train_|optimization )?(?:steps|iters?|iterations|episodes)"
    r"['\"]? ?[=: ] *(\d{1,9})\b"
)
# A line that evaluates the model. Unlike \b, the lookbehind lets an underscore come first: `top_val_loss`
_EVALUATION = re.compile(r"(?i)(?<![a-z])(?:val|eval|test|average|avg|mean|f1|precision|auc)")
# A line that closes a run.
_RESULT = re.compile(
    r"(?i)\b(?:final|total (?:\w+ )?time|training time|results?|early stop\w*)\b"  # `Total run time: 5s`
    r"|^\W*test"  # `Test loss: 0.4`
    r"|(?<!new )(?<!saving )(?<!saved )\bbest\b"  # `Best score: 0.9`. "New best" is printed during training.
)
# A line that announces work, and gives no result of it.
_UNDER_WAY = re.compile(
    r"(?i)(?:^|[\]:-] )"  # The verb opens the line, or follows a logger's prefix: `[INFO] Loading data`
    r"(?:loading|waiting|start(?:ing)?|begin(?:ning)?|running|initiali[sz]ing|downloading"
    r"|preparing|building|compiling|training|creating)\b"
    r"(?: ?\w*\.\.\.(?!.{0,20}done)"  # Dots follow, with no "done" soon after them: `Loading data...`
    r"|(?!.{0,80}(?:\d\.\d|done|complete|finish|took|time)))"  # Or neither a figure nor word of an end does.
)
# A progress bar of these is followed by the real work, even when it is full.
# For example, `Loading checkpoint shards: 100%|`.
_SET_UP_BAR = re.compile(r"(?:Loading|Downloading|Fetching|Map\b|Sanity Checking).{0,60}\d%\|")
# A measurement, or word that something was brought to its end.
# For example, `val_loss: 0.52` or `Model saved`.
_ACHIEVEMENT = re.compile(
    r"(?i)(?:acc|loss|score|f1|auc|err|mse|mae|precision|reward|time|took|elapsed|result|mean|metric).{0,40}\d\.\d"
    r"|\b(?:saved|saving|written|wrote|done|completed?|finished)\b"
)
# How far back an epoch's number, and a run's closing summary, are looked for.
_LINES_OF_AN_EPOCH = 20
_LINES_OF_A_SUMMARY = 4
# A text with fewer lines may be an excerpt, so it is not taken for a job that stopped while starting.
_LINES_OF_A_START_UP = 5
_REPEATS_THAT_SHOW_A_LOOP = 6
_SHARE_THAT_IS_DONE = 0.95
# A final evaluation prints some steps too. With more, it was only one stage that had finished.
_STEPS_OF_ANOTHER_STAGE = 30
_NO_PLAN = (
    "The log shows no error, and neither how much work was planned nor its end. "
    "The job may still run, may have been killed, or may have finished."
)


def without_failure(scan: LogScan, aftermath: Aftermath) -> Diagnosis:
    """Return the verdict for a run that shows no failure: it finished, it breaks off, or it does not say."""
    finished_at = aftermath.finished_at  # The index of the last line that says the work is done, or -1.
    # That line counts only if it belongs to the last run, and little work follows it.
    has_finished = (
        finished_at >= aftermath.last_run_at and aftermath.steps_after(finished_at) < _STEPS_OF_ANOTHER_STAGE
    )
    last = aftermath.last_output()
    if not _has_exited(scan, aftermath):
        if last is not None and last > finished_at and _is_under_way(scan, aftermath, last):
            if aftermath.is_step(last) and not _shows_a_plan(scan, last):
                return cause_absent(_NO_PLAN, quote(scan.lines[last]), fix="{find_ending}")
            return _broken_off("during the work", scan, last)
        if not has_finished and any(_SAGEMAKER_STARTED.search(line.text) for line in scan.lines):
            return _broken_off("before SageMaker's last status", scan, last)
        if not has_finished and _shows_only_start_up(scan, aftermath):
            return _broken_off("before it shows any work", scan, last)
    if not has_finished:
        return no_failure("This text shows no failure, nor the job's end.", doubt="{check_ending}")
    return no_failure("The work finished, and the log shows no failure.", quote(scan.lines[finished_at]))


def _broken_off(when: str, scan: LogScan, last: int | None) -> Diagnosis:
    summary = f"The log stops {when}, with no error and no end. The job may still run, or was killed."
    line = scan.lines[-1 if last is None else last]
    return cause_absent(summary, quote(line), fix="{find_ending}")


def _has_exited(scan: LogScan, aftermath: Aftermath) -> bool:
    """Return whether the program is known to have exited after its last step."""
    for index in reversed(range(aftermath.last_run_at, len(scan.lines))):
        if _EXITED.search(scan.lines[index].text):
            return True
        if aftermath.is_step(index):
            break
    return False


def _shows_only_start_up(scan: LogScan, aftermath: Aftermath) -> bool:
    """Return whether the log has neither a step nor a result, as when it holds only warnings and settings."""
    has_steps = aftermath.steps_after(-1) > 0  # -1 is before the first line.
    if len(scan.lines) < _LINES_OF_A_START_UP or has_steps:
        return False
    return not any(_ACHIEVEMENT.search(scan.lines[index].text, 0, 300) for index in aftermath.output)


def _is_under_way(scan: LogScan, aftermath: Aftermath, last: int) -> bool:
    """Return whether the last line of output, at index `last`, shows work that has not reached its end."""
    text = scan.lines[last].text
    if _SET_UP_BAR.match(text) or _EPOCH_HEADING.match(text):
        return True
    # After an epoch's number, a word such as "best" belongs to that epoch's report.
    result = _RESULT.search(text)
    if result and not _EPOCH.search(text, 0, result.start()):
        return False
    recent = _recent_lines(scan, last)
    count = _COUNT_OF_TOTAL.search(text)
    is_step = count is not None or aftermath.is_step(last)
    # The last epoch's own steps may be printed only now and then, so the count of epochs comes first.
    epoch_lines = recent if is_step else recent[-_LINES_OF_A_SUMMARY:]
    if epochs := [found for line in epoch_lines if (found := _EPOCH_OF_TOTAL.search(line))]:
        has_closed = not is_step and any(_RESULT.search(line) for line in epoch_lines)
        return not has_closed and _is_short(int(epochs[-1][1]), int(epochs[-1][2]))
    if count:
        return _is_short(int(count[1]), int(count[2]))
    if is_step:
        return _is_short_of_the_plan(scan, recent)
    return bool(_UNDER_WAY.search(text)) or _is_in_a_loop(recent)


def _is_short_of_the_plan(scan: LogScan, recent: list[str]) -> bool:
    """Return whether more steps may have been due after the last of the `recent` lines, which gives no total."""
    epoch = _EPOCH.search(recent[-1])
    if not epoch and len(recent) > 1 and _EPOCH_HEADING.match(recent[-2]):
        epoch = _EPOCH.search(recent[-2])
    step = _STEP.search(recent[-1])
    if step and (planned := _planned(scan, _PLANNED_STEPS)):
        return _is_short(int(step[1]), planned)
    if epoch and (planned := _planned(scan, _PLANNED_EPOCHS)):
        return _is_short(int(epoch[1]), planned)
    if step or epoch:
        return True  # With no plan, no number shows that the work is done.
    is_after_the_test = any(_RESULT.search(line) for line in recent[-_LINES_OF_A_SUMMARY:])
    return not is_after_the_test and not _EVALUATION.search(recent[-1])


def _shows_a_plan(scan: LogScan, last: int) -> bool:
    """Return whether the settings, or the lines that end at index `last`, say how much work was planned."""
    if _planned(scan, _PLANNED_STEPS) or _planned(scan, _PLANNED_EPOCHS):
        return True
    return any(_COUNT_OF_TOTAL.search(text) for text in _recent_lines(scan, last))


def _recent_lines(scan: LogScan, last: int) -> list[str]:
    return [line.text for line in scan.lines[max(last - _LINES_OF_AN_EPOCH, 0) : last + 1]]


def _planned(scan: LogScan, setting: re.Pattern[str]) -> int:
    """Return the last value that the log gives for a total, or 0 if it gives none."""
    values = setting.findall("\n".join(line.text for line in scan.lines))
    return int(values[-1]) if values else 0


def _is_short(done: int, total: int) -> bool:
    # A count that starts at 0, or is printed only now and then, ends a little short.
    return done < min(total - 1, total * _SHARE_THAT_IS_DONE)


def _is_in_a_loop(recent: list[str]) -> bool:
    """Return whether the lines end with one remark over and over, which gives no result."""
    if len(recent) < _REPEATS_THAT_SHOW_A_LOOP or _ACHIEVEMENT.search(recent[-1]):
        return False
    # Rows of bare numbers show a loop only if there are many. A few may be a result, such as a confusion matrix.
    if len(recent) > _LINES_OF_AN_EPOCH and all(_ROW_OF_NUMBERS.match(line) for line in recent):
        return True
    remarks = {letters_of(line[:200]) for line in recent[-_REPEATS_THAT_SHOW_A_LOOP:]}
    return len(remarks) == 1 and remarks != {""}
