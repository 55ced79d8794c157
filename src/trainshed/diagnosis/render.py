"""Puts a diagnosis into words that are safe to print."""

import re

from trainshed.model.diagnosis import Diagnosis, Frame

_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f"  # Control characters.
    r"\u2028\u2029"  # The line and paragraph separators.
    r"\u202a-\u202e\u2066-\u2069"  # The marks that change the direction of text.
    r"\ud800-\udfff]"  # Halves of UTF-16 pairs, which cannot be encoded.
)
_MIN_PLACE_LENGTH = 8
_HEADINGS = {"cause": "Cause", "cause_absent": "Cause not found", "no_failure": "No failure"}


def render(diagnosis: Diagnosis) -> str:
    """Return a diagnosis as a few plain lines, with no newline at the end."""
    kind = f" ({diagnosis.kind})" if diagnosis.verdict == "cause" else ""
    heading = "Likely cause" if _is_unsure_cause(diagnosis) else _HEADINGS[diagnosis.verdict]
    lines = [f"{heading}{kind}: {diagnosis.summary}"]
    lines += [f"  log line {evidence.line}: {evidence.text}" for evidence in diagnosis.evidence]
    if frame := diagnosis.frame:
        lines.append(f"Your code: {_place(frame)}" + (f": {frame.source}" if frame.source else ""))
    if diagnosis.missing:
        lines.append(f"Not sure: {diagnosis.missing}")
    if diagnosis.fix:
        lines.append(f"{'Fix' if diagnosis.verdict == 'cause' else 'Next'}: {diagnosis.fix}")
    if diagnosis.retry_helps:
        lines.append("Retry: may help.")
    elif diagnosis.verdict == "cause" and diagnosis.sure:
        lines.append("Retry: will not help until something changes.")
    return "\n".join(map(printable, lines))


def headline(diagnosis: Diagnosis, limit: int) -> str:
    """Return one line of at most `limit` characters: the exception or summary, then the user's frame."""
    text = diagnosis.exception or " ".join([diagnosis.summary, *(e.text for e in diagnosis.evidence[:1])])
    if _is_unsure_cause(diagnosis):
        text = f"Likely cause: {text}"
    text = printable(text)
    if diagnosis.frame is None:
        return _shortened(text, limit)
    place = printable(_place(diagnosis.frame))
    # The text and the place share the room. The place may take half, or more if the text leaves more.
    room = limit - len(" (at )")
    place_room = max(room // 2, room - len(text))
    if place_room < _MIN_PLACE_LENGTH:
        return _shortened(text, limit)
    if len(place) > place_room:
        # The end of a path, and the line number, say the most.
        place = printable(f"{diagnosis.frame.file}, line {diagnosis.frame.line}")
        if len(place) > place_room:
            kept = place_room - len("...")
            place = "..." + place[-kept:]
    return f"{_shortened(text, room - len(place))} (at {place})"


def printable(text: str) -> str:
    """Show control characters as escapes, so that text from a log cannot drive a terminal."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)  # The slice drops the quotes.


def _is_unsure_cause(diagnosis: Diagnosis) -> bool:
    return diagnosis.verdict == "cause" and not diagnosis.sure


def _place(frame: Frame) -> str:
    return f"{frame.file}, line {frame.line}" + (f", in {frame.function}" if frame.function else "")


def _shortened(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return text[: limit - 3] + "..." if limit > 3 else text[: max(limit, 0)]
