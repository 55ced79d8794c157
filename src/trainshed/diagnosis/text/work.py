"""Finds the lines of a log which show that the job was working: training steps, new phases, scores and other output.

`evidence/survival.py` counts such lines after a sign of trouble, to tell whether the job survived it.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from trainshed.diagnosis.text.flattened import PIP_DOWNLOAD
from trainshed.diagnosis.text.lines import Line

# A training step or a progress bar.
_PROGRESS = re.compile(
    r"(?i)(?<![a-z])"  # Unlike \b, this lets an underscore come first: `global_step=5`
    r"(?:epoch|step|iter|iteration|batch|episode|update)s?\b"
    r"[\s:=#\[('\"]{0,9}\d"  # Some punctuation, and then the number: `Epoch [3/10]`
    r"|loss['\"]?\s?[:= ]\s*\d"  # `{'loss': 0.52}`
    r"|\d ?it/s|\d ?s/it"  # tqdm's speed: `4.2it/s`
    r"|^\[\d+\] *\w+-\w+:"  # A round of XGBoost: `[7] train-rmse:0.3`
)
# The job has moved on, as from installing packages to running the script.
_NEXT_PHASE = re.compile(
    r"Successfully installed |Invoking (?:user )?script|\*\*\* Running training|Can connect to host"
    rf"|{PIP_DOWNLOAD}"
)
# What trainers, launchers and schedulers print when the work is done.
_FINISHED = re.compile(
    r"Process \d+ exits successfully"  # DeepSpeed.
    r"|'train_runtime': "  # Hugging Face's Trainer.
    r"|`Trainer.fit` stopped: "  # Lightning.
    r"|\[after training is done\]"  # Megatron.
    r"|worker group successfully finished"  # torchrun.
    r"|State ?: COMPLETED|^Successfully completed\."  # The schedulers Slurm and LSF.
    r"|W&B process to finish.{0,12}\(success"  # wandb: `Waiting for W&B process to finish... (success).`
    r"|^Billable seconds: "  # SageMaker's SDK.
    # `Epoch 7: early stopping`. The lookahead rules out a count or a setting, such as "Early stopping: True".
    r"|(?:^|: )[Ee]arly stopping(?! counter| patience|:)"
    r"|[Ss]topping early|[Ee]arly stopping (?:triggered|at )"
    # The rest is scripts' own wording, in upper or lower case.
    r"|(?i:\b(?:training|fine-?tuning|run|job|experiment)(?: \w+)? (?:complete|completed|finished|done|succeeded)"
    r"(?: successfully| in |[.!]|$)"  # `Training is done.`, but not "Training done for epoch 1".
    r"|\b(?:finished|done|completed) training\b"
    r"|^\W*(?:all )?done\W*$"  # `=== Done ===`
    r"|\bexit(?:ed with)?[ _](?:code|status)\W{1,3}0\b)"  # `exited with code 0` or `exit_status=0`
)
# SageMaker's statuses once it has placed the job on a machine. The SDK often prints them late, even below an error,
# so they do not count as new phases.
_PLACED = re.compile(r"Downloading - |Training - |Preparing the instances|Instances prepared")
# Warnings, native stacks and libraries' remarks, which are printed whether the job still works or not.
_CHATTER = re.compile(
    r"wandb: "
    r"|frame #\d|\[ ?\d+\] "  # A native stack of PyTorch or Open MPI: `frame #3` or `[ 3] /lib/libc.so.6`
    r"|\W*$"  # Only punctuation.
    r"|.{0,200}(?:Warning|WARN|NCCL INFO)"
    r"|\[?[WE]\d{3,4} "  # The level and date of Google's glog format: `W0501 12:00:00`
    r"|(?:\S+ )?[IWE] \S+:\d+\]"  # TensorFlow's level and source file: `I tensorflow/core/util.cc:42]`
    r"|at [\w.$/<>]+\(|\.\.\. \d+ more"  # Java's stack: `at org.Main.run(Main.java:3)` or `... 12 more`
)
# A decimal number, as in `rmse=0.52`. The lookahead rules out a version or a size, such as 2.1.0 or 1.5GB.
_FIGURE = re.compile(r"[:= ]\d+\.\d+(?![\w.])")
# A model's score, with its number close behind: `Test accuracy: 0.93`
_SCORE = re.compile(r"(?i)\b(?:acc|accuracy|score|f1|auc|best)\b.{0,30}\d\.\d")
_SEARCHED_CHARACTERS = 200  # Most patterns are looked for only this far into a line.
_STATUS_CHARACTERS = 60  # The same, for `_PLACED`.


@dataclass
class Work:
    """Where a log shows work. Each number is the index of a line, and each list is in the log's order."""

    steps: list[int] = field(default_factory=list)  # Training steps.
    # Steps and new phases by their speaker, which is the host or process that printed them.
    steps_of: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    phases_of: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    placed_at: int = 0  # The last line which shows that the job had found a machine, or 0.
    finished_at: int = -1  # The last line which says that the work is done, or -1.
    others: list[int] = field(default_factory=list)  # The lines that show none of the above.

    # Apart from that sorting, each line counts as ordinary output unless it is chatter. A step is never chatter.
    output: list[int] = field(default_factory=list)
    figures: list[int] = field(default_factory=list)  # The lines of output that have a decimal number.
    scores: list[int] = field(default_factory=list)  # Those among them that give a model's score.


def find_work(lines: Sequence[Line], *, left_out: set[int]) -> Work:
    """Sort the lines by the work that they show.

    `left_out` has the indexes of the lines to skip, which are those of tracebacks and other signs of trouble.
    """
    work = Work()
    for index, line in enumerate(lines):
        if index in left_out:
            continue
        is_step = False
        if _PLACED.search(line.text, 0, _STATUS_CHARACTERS):
            work.placed_at = index
        elif _NEXT_PHASE.search(line.text):
            work.phases_of[line.speaker].append(index)
        elif _FINISHED.search(line.text, 0, _SEARCHED_CHARACTERS):
            work.finished_at = index
        elif _reports_a_step(line.text):
            is_step = True
            work.steps_of[line.speaker].append(index)
            work.steps.append(index)
        else:
            work.others.append(index)

        is_chatter = not is_step and _CHATTER.match(line.text)
        if is_chatter:
            continue
        work.output.append(index)
        if _FIGURE.search(line.text, 0, _SEARCHED_CHARACTERS):
            work.figures.append(index)
            if _SCORE.search(line.text, 0, _SEARCHED_CHARACTERS):
                work.scores.append(index)
    return work


def _reports_a_step(text: str) -> bool:
    # Two kinds of line look like steps, but are printed even after a crash: wandb's list of the last figures, and
    # a progress bar that never moved, whose speed is "?it/s".
    if text.startswith("wandb: ") or "?it/s]" in text:
        return False
    return bool(_PROGRESS.search(text, 0, _SEARCHED_CHARACTERS))
