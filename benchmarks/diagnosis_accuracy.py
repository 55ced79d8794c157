"""Scores `trainshed why` on folders of labelled logs, and prints each answer for a judge of the fixes.

Run it with `.venv/bin/python benchmarks/diagnosis_accuracy.py FOLDER...`. Each folder has its logs and a
labels.json, which is a list of the objects that `Label` describes.

An answer is right when it has the label's verdict, quotes some of the label's evidence, and names no decoy.
A crash is a wrong answer.
Kinds are counted apart, since people often file one and the same error under different kinds.
"""

import argparse
import traceback
from collections import Counter
from pathlib import Path

import msgspec

from trainshed.diagnosis.reader import diagnose
from trainshed.diagnosis.render import render
from trainshed.model.diagnosis import Diagnosis


class Label(msgspec.Struct):
    """The right answer for one log."""

    file: str
    expect: str  # The verdict.
    kind: str
    # Words of the line that shows the cause. Sets of labels use either name.
    evidence: list[str] = []
    must_contain: list[str] = []
    decoys: list[str] = []
    # What the labeller would say, for the judge.
    right_answer: str = ""
    cause: str | None = ""
    fix: str | None = ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--show", choices=("none", "wrong", "all"), default="wrong", help="answers to print")
    options = parser.parse_args()

    for folder in options.folders:
        score(folder, options.show)


def score(folder: Path, show: str) -> None:
    """Print the answers that `show` asks for, and then the folder's totals."""
    labels = msgspec.json.decode((folder / "labels.json").read_bytes(), type=list[Label])
    counts: Counter[str] = Counter()
    for label in labels:
        log = (folder / label.file).read_bytes()
        try:
            found = diagnose(log)
        except Exception:
            counts["wrong"] += 1
            print(f"=== {label.file}: WRONG, the diagnosis crashed\n{traceback.format_exc()}")
            continue
        fault = fault_of(found, label)
        outcome = "wrong" if fault else "right"
        counts[outcome] += 1
        if found.sure and found.verdict == "cause":
            counts[f"{outcome} and sure"] += 1
        if not fault and found.kind == label.kind:
            counts["same kind"] += 1
        if show in ("all", outcome):
            print(f"=== {label.file}: {fault or 'right'}")
            print(
                f"Label ({label.kind}): {label.right_answer or label.cause} {label.fix or ''}\n{render(found)}\n"
            )
    print(
        f"{folder}: {counts['right']} of {len(labels)} right, {counts['same kind']} with the label's kind too. "
        f"Causes stated as sure: {counts['right and sure']} right, {counts['wrong and sure']} wrong."
    )


def fault_of(found: Diagnosis, label: Label) -> str:
    """Return what is wrong with an answer, or "" if it is right."""
    if found.verdict != label.expect:
        return f"WRONG verdict, expected {label.expect}"
    if found.verdict != "cause":
        return ""
    shown = " ".join([found.summary, *(evidence.text for evidence in found.evidence)])
    wanted = label.evidence + label.must_contain
    if wanted and not any(words in shown for words in wanted):
        return f"WRONG evidence, expected one of {wanted}"
    if decoys := [words for words in label.decoys if words in shown]:
        return f"WRONG, it names the decoys {decoys}"
    return ""


if __name__ == "__main__":
    main()
