"""Splits a line of a log at the labels that say who printed what. `lines.py` uses it.

A speaker is a host, a process, or a rank, which is one process of a distributed job. Each launcher has its own style
of label, such as `[rank0]:` or `algo-1: `. A line may have several labels, if its line breaks were lost or if
one launcher ran another.
"""

import re
from collections.abc import Iterator

# A label, in any of the known styles.
# Each alternative needs exactly one named group, because the speaker's name is taken from `lastgroup`.
_SPEAKER = re.compile(
    # Docker Compose in the SDK's local mode, from the start of a word: `x7k2p-algo-1-ab3cd  |`
    r"(?<![\w-])(?P<compose>(?:[\w-]{1,40}[-_])?(?:algo-\d+[\w-]{0,20}|sagemaker-local)) +\|"
    # mpirun: `[1,0]<stdout>:` or `[1,mpirank:0,algo-1]<stderr>:`
    r"|\[(?P<mpi>\d+,(?:mpirank:)?\d+)(?:,[\w-]+)?\] ?(?:<std(?:out|err)>)?:"
    r"|\[(?P<rank>(?:rank|default)\d+)\]:"  # PyTorch: `[rank0]:`
    r"|\((?P<ray>(?:\w+ )?pid=\d+)(?:, ip=[\d.]+)?\) "  # Ray: `(Worker pid=42, ip=10.0.0.2) `
    r"|^\[?(?P<host>algo-\d+)(?:\] |: | {2})"  # A SageMaker host: `[algo-1] ` or `algo-1: `
    r"|^ {0,3}(?P<srun>\d{1,4}):(?: |$)"  # Slurm's srun --label, which pads the number: ` 3: `
    r"|^\[(?P<pod>(?:pod/|Pod )[\w./-]+)\]:? "  # Kubernetes: `[pod/train-0/main] `
    # pdsh, with which DeepSpeed starts its hosts, puts a host's name or address first: `node1: `
    # The name must have a digit, and the lookahead rules out ordinary output such as "epoch1: ".
    r"|^(?!python|rank|step|epoch|layer|top|\S*error:)"
    r"(?P<pdsh>[a-z][a-z_.-]{1,40}\d[a-z\d.-]{0,40}|\d+(?:\.\d+){3}|localhost):(?: |$)"
)
# Matches at a place that is surely inside a printed line. After most spaces that is not sure, since a space may be a
# line break that was lost.
_MID_LINE = re.compile(
    r"(?<=\S)"  # After anything but a space.
    r"|(?<=\w: )"  # After an exception's name: `KeyError: `
    r"|(?<=>:: )"  # The same, where mpirun has put a label before the colon: `KeyError[1,0]<stderr>:: `
)


def split_by_speaker(text: str) -> Iterator[tuple[str, str]]:
    """Split a line at the labels of hosts and ranks, and yield each speaker with its text.

    Text before the first label has the speaker "".
    """
    start = 0
    speaker = ""
    style = None  # Which of `_SPEAKER`'s groups the last label matched.
    if ">:" in text:  # The end of mpirun's label, as in `[1,0]<stdout>:`.
        text = _without_repeated_mpi_labels(text)
    for match in _SPEAKER.finditer(text):
        before = text[start : match.start()]
        name = match[match.lastgroup or 0]  # A group always matches. The 0 is only for the type checker.
        directly_follows_a_label = start > 0 and not before.strip()
        if directly_follows_a_label and match.lastgroup != style:
            # One launcher ran another: `[algo-1] [rank0]:` is one speaker, "algo-1 rank0". Two labels of one style,
            # as in `[rank0]:[rank1]:`, are two speakers.
            name = f"{speaker} {name}"
        elif before:
            yield speaker, before
        speaker = name
        start = match.end()
        style = match.lastgroup
    yield speaker, text[start:]


def _without_repeated_mpi_labels(text: str) -> str:
    """Drop each label of mpirun's that repeats the label before it in the middle of a printed line.

    mpirun labels each piece of output that it reads, and a piece may be less than a line. So
    `[1,0]<stderr>:KeyError[1,0]<stderr>:: 3` stands for `[1,0]<stderr>:KeyError: 3`.
    """
    previous = ""  # The last label so far.

    def keep_or_drop(match: re.Match[str]) -> str:
        nonlocal previous
        repeated = match.lastgroup == "mpi" and match[0] == previous and _MID_LINE.match(text, match.start())
        previous = match[0]
        return "" if repeated else match[0]

    return _SPEAKER.sub(keep_or_drop, text)
