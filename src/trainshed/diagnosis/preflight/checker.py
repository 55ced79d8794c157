"""Runs every check on one job before it starts, and reports what would make it fail as findings.

For a Python script, the steps are:

1. `code.py` parses the script, and the uploaded modules that it imports.
2. `flow.py` lists the imports, calls and look-ups that the script is sure to reach.
3. `imports.py`, `channels.py` and `arguments.py` compare those with what the job has.

The checks that need no syntax tree are here: the entry point, line endings, empty channels (inputs), and
spot jobs, which may be interrupted at any time and so need checkpoints.
"""

import posixpath
import re
from collections.abc import Iterator

from trainshed.diagnosis.preflight.arguments import check_arguments
from trainshed.diagnosis.preflight.channels import check_channels
from trainshed.diagnosis.preflight.code import Code
from trainshed.diagnosis.preflight.entry_point import why_unstartable
from trainshed.diagnosis.preflight.facts import Finding, PreflightJob, Report
from trainshed.diagnosis.preflight.flow import certain_steps
from trainshed.diagnosis.preflight.imports import check_imports
from trainshed.diagnosis.preflight.parser import read_parser

_SHELL_BYTES = 64 << 10  # Only so much of a shell script is read.
_MAX_SHELL_SCRIPTS = 20
# The name of an uploaded shell script, where another script mentions it.
_SHELL_NAME = re.compile(
    rb"(?<![\w./-])"  # Not in the middle of a longer path.
    rb"(?:/opt/ml/code/|\./)?"  # The source folder, which is left out of the name.
    rb"(\w[\w./-]{0,200}\.sh)\b"  # The name, such as `scripts/setup.sh`.
)
_SAVES_PROGRESS = re.compile(rb"checkpoint|ckpt|resume", re.IGNORECASE)


def check(job: PreflightJob) -> Report:
    """Return what would make the job fail, and what could not be judged."""
    report = Report()
    code = None
    entry = job.entry_point
    if entry and job.upload.is_file(entry):
        if entry.endswith(".py"):
            code = _check_python(job, entry, report)
        report.findings += _launch_problems(job, entry, code)
    report.findings += [
        Finding("empty_input", f"The channel {name} holds no data.", "Check its path, or drop the channel.")
        for name in job.empty_channels
    ]
    if job.spot:
        report.findings += _unsaved_progress(job, code)
    return report


def _check_python(job: PreflightJob, entry: str, report: Report) -> Code:
    """Add the findings in a Python entry point to the report, and return its parsed code."""
    code = Code(job, entry, report)
    steps = certain_steps(code)
    check_imports(job, code, steps, report)
    report.findings += check_channels(job, code, steps)
    parser = read_parser(code, steps)
    if parser and job.arguments is not None:
        report.findings += check_arguments(parser, job.arguments)
    knows_all_options = parser is not None and parser.has_all_options
    if job.arguments and code.entry and not knows_all_options:
        report.unchecked.append("The hyperparameters' names: no plain argparse parser is sure to read them.")
    return code


def _launch_problems(job: PreflightJob, entry: str, code: Code | None) -> Iterator[Finding]:
    """Yield a finding for each reason why the entry point, or a shell script that it names, cannot start."""
    if job.is_package and "/" in entry:
        summary = (
            f"With a setup.py, the script is started as `python -m {entry.removesuffix('.py')}`, which fails."
        )
        yield Finding("entry_point", summary, "Move it to the top of the source folder.", entry)
    start = code.entry.source if code and code.entry else _start_of(job, entry)
    if problem := why_unstartable(entry, start):
        yield Finding("entry_point", problem.summary, problem.fix(entry), entry)
    yield from _windows_line_endings(job, entry, start)


def _windows_line_endings(job: PreflightJob, entry: str, start: bytes) -> Iterator[Finding]:
    """Yield a finding for each shell script with CRLF. `start` is the beginning of the entry point."""
    # Python itself reads any line ending.
    scripts = [] if entry.endswith(".py") else [entry]
    # A script that names dos2unix or a carriage return may fix its shell scripts' line endings itself.
    if b".sh" in start and not re.search(rb"dos2unix|\\r", start):
        for line in start.splitlines():
            if not line.lstrip().startswith(b"#"):
                scripts += [name.decode() for name in _SHELL_NAME.findall(line)]
    for name in list(dict.fromkeys(scripts))[:_MAX_SHELL_SCRIPTS]:
        text = _start_of(job, name)
        is_shell_text = b"\0" not in text and (name.endswith(".sh") or text.startswith(b"#!"))
        if is_shell_text and b"\r\n" in text:
            yield Finding(
                "line_endings",
                "The script has Windows line endings (CRLF), which a shell cannot read.",
                "Convert it with dos2unix, and put `*.sh text eol=lf` in .gitattributes.",
                file=name,
                line=text.count(b"\n", 0, text.index(b"\r\n")) + 1,
            )


def _start_of(job: PreflightJob, path: str) -> bytes:
    return job.upload.read(path, _SHELL_BYTES) or b""


def _unsaved_progress(job: PreflightJob, code: Code | None) -> Iterator[Finding]:
    """Yield a finding if a spot job would lose its progress at each interruption."""
    if job.checkpoint_path is None:
        yield Finding(
            "spot",
            "The job uses spot capacity and keeps no checkpoints, so each interruption loses all progress.",
            "Set checkpoint_s3_uri, and have the script save to /opt/ml/checkpoints and resume from there.",
        )
    elif code and code.is_whole and job.arguments is not None:
        # All the code and all the arguments are known, so a mention of checkpoints cannot be missed.
        settings = [f"{flag} {value}" for flag, value in job.arguments] + list(job.variables.values())
        texts = [module.source for module in code.modules]
        texts += [setting.encode(errors="replace") for setting in settings]
        folder = posixpath.basename(job.checkpoint_path).encode()
        if not any(folder in text or _SAVES_PROGRESS.search(text) for text in texts):
            yield Finding(
                "spot",
                "The job uses spot capacity, and its code and settings never mention checkpoints.",
                f"Save to {job.checkpoint_path} and resume from there, or interruptions lose all progress.",
            )
