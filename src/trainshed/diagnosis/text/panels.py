"""Joins a failure reason that was wrapped for display, by pprint or by the SageMaker SDK's status panel."""

import ast
import json
import re

from trainshed.diagnosis.text.lines import Line

# The start of the panel's row, up to the reason: `│  Failure Reason   AlgorithmError: ...`
_PANEL_ROW = re.compile(r"│ +Failure Reason +")
# A Python string in single or double quotes, on one line.
_STRING = r"""(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
# pprint breaks a long string into adjacent ones: `'FailureReason': 'AlgorithmError: ' 'bad shape'`
# A reason has at most 1,024 characters, so 200 further pieces are plenty.
_PRINTED_REASON = re.compile(rf"'FailureReason': ({_STRING}(?:\s*{_STRING}){{0,200}})")


def with_printed_reasons_joined(text: str) -> str:
    """Return the text with each FailureReason that Python has printed, perhaps in pieces, as one JSON string."""

    def joined(match: re.Match[str]) -> str:
        try:
            reason = ast.literal_eval(f"({match[1]})")
        except (SyntaxError, ValueError):
            return match[0]
        # The line breaks stay, so that later lines keep their numbers.
        return f'"FailureReason": {json.dumps(reason)}' + "\n" * match[1].count("\n")

    return _PRINTED_REASON.sub(joined, text)


def with_reasons_unboxed(lines: list[Line]) -> list[Line]:
    """Return the lines, with each panel's wrapped rows of a failure reason joined into one "Reason: " line."""
    unboxed: list[Line] = []
    column = 0  # Where the text of the reason starts in its rows. It is 0 outside a reason.
    for line in lines:
        text = line.text
        if row := _PANEL_ROW.match(text):
            column = row.end()
            unboxed.append(line._replace(text=f"Reason: {text[column:].strip('│ ')}"))
        elif column and text[:column].rstrip() == "│":  # A row with no label continues the reason.
            reason = unboxed[-1]
            unboxed[-1] = reason._replace(text=f"{reason.text} {text.strip('│ ')}".rstrip())
        else:
            column = 0
            unboxed.append(line)
    return unboxed
