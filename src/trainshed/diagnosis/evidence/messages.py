"""Reads an error's words for `clues.py`: where its message starts and ends, and whether it is only a warning.

An error counts as a warning if it was logged as one, or with word that the program goes on:

    WARNING: upload failed with ConnectionError: reset, retrying

A wrapper is an exception whose message quotes the real one. A speaker is the host, process or rank (one
process of a distributed job) that printed a line. A flattened line is several lines that pasting has
joined.
"""

import re
from collections.abc import Sequence

from trainshed.diagnosis.evidence.tracebacks.exception_names import named_exceptions
from trainshed.diagnosis.evidence.tracebacks.finder import Traceback
from trainshed.diagnosis.text.lines import Line

_MESSAGE_LINES = 8
_GRAPH_STACK_LINES = 200
_WARNING_REACH = 400  # How many characters from an error a word such as "warning" still speaks of it.
_FLATTENED_WARNING_REACH = 100
_RECOVERY_REACH = 300  # How many characters of a line beside a traceback are searched for `_RECOVERY`.
# What stands before the message of a TensorFlow graph error: `Node: 'model/dense' 2 root error(s) found. (0)`
# The count of errors is included only if the message follows on the same line.
_GRAPH_NODE = re.compile(r"Node: '[^']*' *(?:\d+ root error\(s\) found\. *(?=\S))?")
# The level of a log line that is no error, or word that the program goes on.
_WARNING = re.compile(
    r"\b(?:INFO|DEBUG|WARN|WARNING|Warning|warning|NOTICE)\b"
    r"|[a-z]Warning\b"  # `UserWarning`
    # TensorFlow: `W tensorflow/core/util.cc:42]`. It logs a failed operation (OP_REQUIRES) at that level too.
    r"|^[IW] (?!.*OP_REQUIRES)\S+:\d+\]"
    r"|^\[?[IW](?:\d{3,4})? \d\d:"  # A level, perhaps a date, and a time: `W0501 12:00` or `[I 12:00`
    r"|^\[W \w+\.cpp"  # PyTorch's C++: `[W socket.cpp:426]`
    r"|\b[Rr]etrying\b|\b[Ff]alling back\b|\b[Ss]kipping\b"
    r"|after connection broken by"  # urllib3 is about to try again.
)
# Word that the program goes on after an error. It must open a clause, as in `timed out, retrying`, so that
# "failed after retrying" does not count.
_RECOVERY = re.compile(
    r"(?i)(?:^|[,;.:(-] ?)(?:retrying|will retry|falling back|skipping|ignoring|continuing)\b"
)
# The start of a line that cannot be part of the message above it.
_NEW_SUBJECT = re.compile(
    r"Traceback |File \"|During handling|The above exception"
    r"|Command \"|ExitCode|ErrorMessage"  # SageMaker's report of a failure.
    r"|\[?\d{4}|[IWE]\d{4} "  # A date, alone or after a level: `[2024-05-01` or `E0501 12:00`
    r"|sagemaker[-_]|(?:INFO|WARNING|ERROR)\b|\S*Warning"  # A logger's name or level.
    r"|.{0,40}\d+%\|"  # A progress bar: `Map: 30%|`
    r"|[-=*]{5}"  # A horizontal line.
    r"|Uploading -|Failed -"  # SageMaker's statuses.
    r"|Epoch |\{"  # Training output: `{'loss': 0.5}`
    r"|ProfilerReport|\S+ exited with code|Reason: |Aborting on"  # The SDK, and its local mode.
    r"|slurmstepd|srun: |wandb: "
    r"|\S+\.py: error: |\S+: line \d+: "  # argparse and shells: `train.py: error: ` or `run.sh: line 3: `
    r"|(?i:step|epoch) \d"
)
# SageMaker's and Spark's exceptions, whose messages quote the real one.
_WRAPPER_NAMES = ("UnexpectedStatusException", "AlgorithmError", "ExecuteUserScriptError", "SparkException")
# sagemaker-training, which starts the script in AWS's images, repeats the script's error in this form.
# For example, `ErrorMessage "KeyError: 'lr'`.
_TOOLKIT_COPY = re.compile(r'ErrorMessage "+ ?(?P<type>[\w.]*[a-z](?:Error|Exception))\b:?')
# As in "KeyErrorKeyError: : 'a''a'".
_DOUBLED = re.compile(
    r"(?P<name>\w{1,40}Error)(?P=name)+"  # The name, at least twice.
    r"[: ]+"
    r"(?P<message>.{1,300}?)(?P=message)*$"  # The shortest text that, repeated, fills the rest of the line.
)
CPP_REASON = "what():"  # C++ prints this under "terminate called", before the exception's message.


def exception_text(text: str, traceback: Traceback | None) -> str:
    """Return the exception that a line holds, looking inside any wrapper's message, or "" if it has none."""
    if traceback and not traceback.type.endswith(_WRAPPER_NAMES):
        return traceback.text
    if text.startswith(CPP_REASON):
        return text
    if (copied := _TOOLKIT_COPY.match(text)) and not copied["type"].endswith(_WRAPPER_NAMES):
        message = text[copied.end() :].strip().removesuffix('"')
        return f"{copied['type']}: {message}".rstrip()
    # A name with no colon is a notebook's heading, or only a mention.
    matches = [match for match in named_exceptions(text) if match[0].endswith(":")]
    for match in matches:
        if not match["type"].endswith(_WRAPPER_NAMES):
            return text[match.start() :]
    return text[matches[-1].start() :] if matches else ""


def undoubled(text: str) -> str:
    """Return an exception's text once, if ranks with no labels have printed it over one another."""
    doubled = _DOUBLED.match(text)
    return f"{doubled['name']}: {doubled['message']}" if doubled else text


def message_lines(lines: Sequence[Line], index: int) -> list[Line]:
    """Return the lines after an exception's that may be the rest of its message."""
    first = lines[index]
    following: list[Line] = []
    for line in lines[index + 1 : index + 1 + _MESSAGE_LINES]:
        if line.speaker != first.speaker or line.text == ":":
            continue
        if _NEW_SUBJECT.match(line.text) or line.text == first.text:
            break
        following.append(line)
    return following


def graph_message(lines: Sequence[Line], index: int) -> Line | None:
    """Return the message of a TensorFlow graph error, which comes after the stack that built the graph.

    The message follows `Node: 'loss/sub'`, on the same line or the next. Otherwise it is the line above
    `[[{{node loss/sub}}]]`.
    """
    below = [
        line for line in lines[index + 1 : index + _GRAPH_STACK_LINES] if line.speaker == lines[index].speaker
    ]
    for line, following in zip(below, [*below[1:], None], strict=False):
        if node := _GRAPH_NODE.search(line.text):
            if node.end() < len(line.text):
                return line._replace(text=line.text[node.end() :])
            if following and "root error(s)" not in following.text:
                return following
        if following and following.text.startswith(("[[{{node", "[[node")):
            return line
    return None


def reads_as_warning(lines: Sequence[Line], index: int, start: int) -> bool:
    """Return whether an error was logged as a warning, or with word that the program goes on.

    `index` is the error's line, and `start` its offset in that line.
    """
    line = lines[index]
    reach = _FLATTENED_WARNING_REACH if line.flattened else _WARNING_REACH
    before = line.text[max(0, start - reach) : start]
    if _WARNING.search(before) and not re.search(r"\b(?:ERROR|CRITICAL|FATAL)\b", before):
        return True
    return bool(_RECOVERY.search(line.text, start, start + reach)) or _continues_a_warning(lines, index)


def _continues_a_warning(lines: Sequence[Line], index: int) -> bool:
    """Return whether the line before is a warning that ends in a colon, and so goes on in this one."""
    if index == 0:
        return False
    before = lines[index - 1]
    if before.speaker != lines[index].speaker or not before.text.endswith(":"):
        return False
    return bool(re.search(r"Warning\b|\bWARN", before.text))


def recovers(lines: Sequence[Line], traceback: Traceback) -> bool:
    """Return whether the line before or after a traceback says that the program goes on.

    A Python warning does not count, since its "skipping" or "falling back" is about something else.
    """
    beside = [
        *lines[max(traceback.start - 1, 0) : traceback.start],
        *lines[traceback.at + 1 : traceback.at + 2],
    ]
    return any(
        _RECOVERY.search(line.text, 0, _RECOVERY_REACH) and "Warning" not in line.text for line in beside
    )
