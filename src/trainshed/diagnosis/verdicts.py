"""Builds the two diagnoses that name no cause."""

from trainshed.model.diagnosis import Diagnosis, Evidence


def cause_absent(summary: str, *evidence: Evidence, fix: str) -> Diagnosis:
    """Return the diagnosis of a job that failed, or may have, for a reason that the log does not show."""
    return Diagnosis("cause_absent", "unknown", summary, evidence, fix)


def no_failure(summary: str, *evidence: Evidence, doubt: str = "") -> Diagnosis:
    """Return the diagnosis of a job that did not fail. It is sure unless `doubt` says what is left open."""
    return Diagnosis("no_failure", "none", summary, evidence, sure=not doubt, missing=doubt)
