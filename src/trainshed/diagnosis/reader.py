"""Says why a job failed. `diagnose` is the entry to this package, for the command line and the service.

1. `text` cuts the log down to excerpts, and recovers the lines that the programs printed.
2. `evidence` scans those lines for clues: exceptions, and lines that one of the `rules` fits.
3. `judging.py` chooses the verdict from the clues and from what the service knows of the job.
4. `answer` adds where the job crashed, and this job's own names and figures.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from trainshed.diagnosis.answer import crashes
from trainshed.diagnosis.answer.tailoring import tailor
from trainshed.diagnosis.evidence.clues import scan_log
from trainshed.diagnosis.evidence.platforms import platform_of
from trainshed.diagnosis.judging import judge
from trainshed.diagnosis.rules.loading import Rule
from trainshed.diagnosis.rules.matching import Matcher
from trainshed.diagnosis.text.decoding import utf8_blocks
from trainshed.diagnosis.text.excerpts import Excerpt, take_excerpts
from trainshed.diagnosis.text.exports import read_saved_log
from trainshed.diagnosis.text.lines import OWN_PREFIX, read_lines
from trainshed.diagnosis.text.panels import with_printed_reasons_joined, with_reasons_unboxed
from trainshed.diagnosis.verdicts import cause_absent
from trainshed.model.diagnosis import Diagnosis, Facts


def diagnose(
    log: str | bytes | Iterable[bytes], *, facts: Facts | None = None, rules: Sequence[Rule] = ()
) -> Diagnosis:
    """Return why a job failed, from one pass over its log in bounded memory.

    `rules` are the user's own, and are tried first.

    `log` is the whole text or its blocks, and `facts` is what the service knows of the job. Without facts, the
    log is a file that somebody saved, in any form, and one that cannot be read raises TrainshedError.
    """
    is_saved_file = facts is None
    facts = facts or Facts()
    matcher = Matcher(rules, is_server=facts.is_server)
    damage = ""  # A sentence on how the saved file is cut off or broken, if it is.
    # Of a large log only excerpts are kept. They include the places that the user's own rules match.
    if is_saved_file:
        excerpts, damage = read_saved_log(log, matcher.find_user_matches)
    else:
        excerpts = take_excerpts(
            utf8_blocks(log), first_line=facts.first_line, more_alarms=matcher.find_user_matches
        )
    if facts.failed is None and _shows_failure(facts, excerpts):  # None means that the result is not known.
        facts = replace(facts, failed=True)
    diagnosis = _diagnose_excerpts(excerpts, facts, matcher)
    if matcher.skipped:
        note = f"(These rules of yours took too long and were skipped: {', '.join(matcher.skipped)}.)"
        diagnosis = replace(diagnosis, fix=f"{diagnosis.fix} {note}".strip())
    return _with_damage(diagnosis, damage) if damage else diagnosis


def _shows_failure(facts: Facts, excerpts: Sequence[Excerpt]) -> bool:
    """Return whether the job's exit shows that it failed, or its log ends with trainshed's own verdict."""
    has_our_verdict = any(
        f"{OWN_PREFIX}{heading}" in excerpts[-1].text for heading in ("Cause", "Likely cause")
    )
    return bool(facts.oom_killed or facts.signal or facts.exit_code or has_our_verdict)


def _diagnose_excerpts(excerpts: Sequence[Excerpt], facts: Facts, matcher: Matcher) -> Diagnosis:
    # A FailureReason may be printed in pieces, or wrapped inside a drawn box. It is made whole before the scan.
    excerpts = [each._replace(text=with_printed_reasons_joined(each.text)) for each in excerpts]
    scan = scan_log(with_reasons_unboxed(read_lines(excerpts)), matcher)
    facts = replace(facts, platform=platform_of(excerpts, facts))
    diagnosis = replace(judge(scan, facts, matcher), platform=facts.platform)
    if diagnosis.verdict == "no_failure":
        return diagnosis
    return tailor(crashes.with_crash_site(diagnosis, scan), scan.lines, facts)


def _with_damage(diagnosis: Diagnosis, damage: str) -> Diagnosis:
    """Return the diagnosis made unsure, since the lost part of a broken file may hold the real ending."""
    if diagnosis.verdict == "cause":
        return replace(diagnosis, sure=False, missing=f"{damage} {diagnosis.missing}".strip())
    summary = f"{damage} What could be read names no cause."
    return cause_absent(summary, fix="Save the whole log again.")
