"""Finds the usual forms of metrics in the output of a job that defined none.

1. Quick patterns pick the lines that may hold a number with a name. In a flood, only a sample is taken.
2. Each such line gives its names and values, and perhaps the step or the epoch that the job has reached.
3. A well-known name, such as `loss`, is recorded at once. Any other may be a setting, and is recorded once it changes.
"""

import json
import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from trainshed.model.jobs.job import MetricPoint
from trainshed.service.metrics.displayed import as_displayed
from trainshed.store.metrics import OURS

AUTOMATIC = f"{OURS}auto:"
UNITS = ("step", "epoch")  # What a metric's points can be counted in, with the preferred one first.

_MAX_NAMES = 60  # Of metrics that are recorded.
_MAX_CANDIDATES = 2000  # Of names that are watched to see whether they change.
_MAX_NAME_CHARACTERS = 64
_MAX_LINE_CHARACTERS = 4000
# So many lines may be read at once, and from then on so many a second.
_BURST_LINES = 20_000
_LINES_PER_S = 200
_THINNED = (
    f"The job prints metrics on over {_LINES_PER_S} lines a second, so its charts keep only some of them."
    " MetricDefinitions keep every value."
)
_CROWDED = (
    f"Only the first {_MAX_NAMES} metrics in the output are charted. MetricDefinitions can choose others."
)

# A line is read only if it has one of these.
# Each starts with a fixed byte, which lets the engine race through output that holds no metrics.
_HINTS = [
    # An = and the start of a value, as in `loss=0.5`, `loss=tensor(`, `loss=np.float32(` or `loss=nan`.
    re.compile(rb"""= {0,8}['"]?(?:[-+.]{0,2}\d|tensor\(|np\.f|[nN]a[nN]|-?[iI]nf)"""),
    # The same after a colon, as in `loss: 0.5`. With no space, the lookbehind refuses a time such as `12:30:45`.
    re.compile(rb""":(?:[ \t]{1,8}|(?<!\d\d:))['"]?(?:[-+.]{0,2}\d|tensor\(|np\.f|[nN]a[nN]|-?[iI]nf)"""),
    # `Epoch 3` or `epoch [3`.
    re.compile(rb"poch \[?\d"),
]
# A name and a number, as in `loss=0.5`, `val acc: 0.9` or `'loss': tensor(0.5)`. The three lines match:
# 1. A start that is not within a word, a path or a URL, and an optional qualifier such as "val".
# 2. The name, the sign (= or :), and any quotes or wrapper such as `tensor(`.
# 3. The number, which must end there. So `time=5ms` and `version=1.2.3` are no pairs. A % may follow it, but not
#    %|, which starts tqdm's bar.
_PAIR = re.compile(
    r"""(?<![\w./@?&-])(?:(?P<qualifier>train(?:ing)?|val(?:id(?:ation)?)?|test|eval|dev|best|avg|mean)[ ])?
    (?P<name>[a-z][\w./@-]{0,63})['"]?(?P<sign>[ ]?=[ ]{0,8}|:[ \t]{0,8})['"]?(?:tensor\(|np\.float\d\d\()?
    (?P<value>[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?))(?=$|[\s,;|'")\]}]|%(?!\|)|\.(?:\s|$))""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
# How far the job has got, as in `epoch 3` or `step=100`.
_POSITION = re.compile(
    r"(?<![a-z/-])(?<!per_)"  # These refuse longer names, as in `ms/step 5` or `steps_per_epoch=100`.
    r"(?:(epoch)|step|iter|iteration)"  # The first group is empty for a step.
    r"""['"]?[ :=\[#'"]{1,6}"""  # What stands before the number, as in `'epoch': 3` or `Epoch [3/10]`.
    r"(\d{1,15}(?:\.\d+)?)(?![\w.%])",  # The number, with no unit after it, unlike that in `step 5ms`.
    re.IGNORECASE | re.ASCII,
)
# These are metrics at first sight. Any other name may be a setting, and must first be seen to change.
_WELL_KNOWN = re.compile(
    r"(?:^|[_./-])"  # The start of the name or of a word in it, as in `val_loss`.
    r"(?:loss|acc|accuracy|auc|auroc|f1|precision|recall|score|reward|perplexity|ppl|bleu|rouge\w?"
    r"|wer|iou|miou|dice|map|r2|r?mse|mae|m?logloss)"
    # Only an ending as in `loss/x`, `map@5` or `loss_val` may follow. So `loss_scale` is not well known.
    r"(?:$|[/@]|[_.-](?:train|val|valid|test|eval)$)"
)
# Names that are never metrics, even if their values change: counters and ids such as `global_step`, SageMaker's
# settings, and places in code such as train.py: 12.
_NOT_A_METRIC = re.compile(
    r"(?:^|[_./-])(?:epoch|step|iter|iteration|batch|idx|index|id|pid|rank|port|seed|line|code|exitcode|timestamp)$"
    r"|^(?:sm_|sagemaker)|\.py$"
    # The last word of a sentence such as "dataset length is: 16".
    r"|^(?:is|are|was|were|be|has|have|of|to|at|in|on|by|for|from|with|as|than)$"
)
# The SDKs' drivers print their variables, and some of these hold the hyperparameters as JSON.
_SDK_VARIABLE = re.compile(r"(?:^|\s)SM_[A-Z_]+=")


class _Reading(NamedTuple):
    """One value that a line gave for a name."""

    at: float
    value: float
    position: dict[str, float]  # The step and the epoch, as far as the output has told them.


class AutomaticMetrics:
    """Reads one host's output, piece by piece, and remembers which names have proved to be metrics."""

    def __init__(self) -> None:
        self.notices: dict[str, None] = {}  # Only the keys count. They are in order, and do not repeat.
        # Each name that is being recorded, with what its points are counted in: "step", "epoch" or None.
        self._units: dict[str, str | None] = {}
        self._candidates: dict[str, _Reading] = {}  # The first value of each name that may be a setting.
        self._position: dict[str, float] = {}  # The latest step and epoch that were printed.
        self._allowance = float(_BURST_LINES)  # How many more lines may be read. It grows back with time.
        self._allowed_at = 0.0  # When the allowance last grew.

    def extract(self, at: float, output: bytes) -> list[MetricPoint]:
        """Return the points in some whole lines that were printed at this time."""
        lines, thinned = self._choose_lines(at, output)
        points = [point for line in lines for point in self._read(at, line)]
        if thinned and points:
            self.notices[_THINNED] = None
        return points

    def _choose_lines(self, at: float, output: bytes) -> tuple[list[bytes], bool]:
        """Return the lines that may hold metrics, and whether they were thinned.

        In a flood, those are an even sample and the last line.
        """
        earned = max(at - self._allowed_at, 0) * _LINES_PER_S
        self._allowance = min(self._allowance + earned, _BURST_LINES)
        self._allowed_at = max(at, self._allowed_at)
        limit = max(int(self._allowance), 1)
        # One line over the limit is enough to show a flood.
        spans = {span for hint in _HINTS for span in islice(_line_spans(hint, output, stride=0), limit + 1)}
        thinned = len(spans) > limit
        if thinned:
            stride = len(output) // limit
            spans = {span for hint in _HINTS for span in _line_spans(hint, output, stride)}
            trimmed = output.removesuffix(b"\n")
            spans.add((trimmed.rfind(b"\n") + 1, len(trimmed)))  # The last line.
        self._allowance = max(self._allowance - len(spans), 0)
        return [output[start:end] for start, end in sorted(spans)], thinned

    def _read(self, at: float, raw: bytes) -> Iterator[MetricPoint]:
        line = as_displayed(raw)[:_MAX_LINE_CHARACTERS]
        if _SDK_VARIABLE.search(line):
            return
        position_in_line = {
            "epoch" if epoch else "step": float(number) for epoch, number in _POSITION.findall(line)
        }
        self._position |= position_in_line
        for name, value in _values(line).items():
            if name not in self._units:
                # The line's own step or epoch counts first. The reading may be kept, so it gets a copy of ours.
                yield from self._consider(name, _Reading(at, value, position_in_line or dict(self._position)))
            if name in self._units:  # `_consider` may have just added it.
                yield from self._points(name, _Reading(at, value, self._position))

    def _consider(self, name: str, reading: _Reading) -> Iterator[MetricPoint]:
        """Start to record a name once it proves to be a metric, and yield the value that was held back.

        A well-known name is a metric at once. Any other has its first value held back in `_candidates`, and is a
        metric when a later value differs. The caller yields the points of `reading` itself.
        """
        first = self._candidates.get(name)
        if first and reading.position and not first.position:
            first = None  # A value from before the first step or epoch was a setting, as in print(args).
        if first is None:
            if _NOT_A_METRIC.search(name):
                return
            if not _WELL_KNOWN.search(name):
                self._hold_back(name, reading)
                return
        if len(self._units) >= _MAX_NAMES:
            self.notices[_CROWDED] = None
        elif first is None:  # The name is well known.
            self._units[name] = _unit_of(reading)
        elif _has_changed(first.value, reading.value):
            self._units[name] = _unit_of(first)
            yield from self._points(name, first)

    def _hold_back(self, name: str, reading: _Reading) -> None:
        """Keep a name's first value, to see later whether it changes."""
        if name in self._candidates or len(self._candidates) < _MAX_CANDIDATES:
            self._candidates[name] = reading

    def _points(self, name: str, reading: _Reading) -> Iterator[MetricPoint]:
        """Yield the value's point, and that of its step or epoch if the metric has one."""
        yield MetricPoint(AUTOMATIC + name, reading.at, reading.value)
        if unit := self._units[name]:
            yield MetricPoint(unit_series(unit, name), reading.at, reading.position[unit])


def unit_series(unit: str, name: str) -> str:
    """Return the name of the series, beside an automatic metric, that has the step or the epoch of each point."""
    return f"{OURS}{unit}:{name}"


def _unit_of(reading: _Reading) -> str | None:
    """Return "step" if the reading's step is known, or else "epoch" if that is, or else None."""
    return next((unit for unit in UNITS if unit in reading.position), None)


def _has_changed(first: float, second: float) -> bool:
    """Return whether two values differ. A setting such as `missing=nan` does not change by being printed again."""
    return first != second and not (math.isnan(first) and math.isnan(second))


def _line_spans(hint: re.Pattern[bytes], output: bytes, stride: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each line that has the hint, at least `stride` bytes after the last match."""
    offset = 0
    while match := hint.search(output, offset):
        start = output.rfind(b"\n", 0, match.start()) + 1
        end = output.find(b"\n", match.start())
        if end == -1:
            end = len(output)
        yield start, end
        offset = max(end + 1, match.start() + stride)


def _values(line: str) -> dict[str, float]:
    """Return the numbers in a line by their names, from JSON or from pairs such as `loss=0.5`."""
    if line.startswith('{"'):
        try:
            table = json.loads(line, parse_int=float)  # `_flattened` takes only floats.
            return dict(_flattened(table, prefix=""))
        except (ValueError, RecursionError):
            pass
    values: dict[str, float] = {}
    for qualifier, name, sign, value in _PAIR.findall(line):
        # As in cuda:0 or localhost:8080. A value of letters alone is nan or inf.
        looks_like_address = sign == ":" and "." not in value and not value.isalpha()
        if not looks_like_address:
            values.setdefault((f"{qualifier}_{name}" if qualifier else name).lower(), float(value))
    return values


def _flattened(table: dict[str, object], prefix: str) -> Iterator[tuple[str, float]]:
    """Yield the numbers in a JSON object, with the keys of nested ones joined by slashes."""
    for key, value in table.items():
        if not key.isprintable() or not 0 < len(prefix + key) <= _MAX_NAME_CHARACTERS:
            continue
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}/")
        elif isinstance(value, float):
            yield (prefix + key).lower(), value
