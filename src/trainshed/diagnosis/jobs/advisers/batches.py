"""Advises on the records that a transform job's model could not take.

A transform job sends the records of its input files, such as rows of CSV, to a model. `sharpen.py` tries
the advisers here on a failed job, with the diagnosis that its log gave. Each returns `Advice` (the steps of
a fix, and words for the summary), or None if the failure is not of its kind.
"""

import posixpath
import re

from trainshed.diagnosis.jobs.facts import JobFacts
from trainshed.diagnosis.jobs.steps import Advice, setting
from trainshed.model.diagnosis import Diagnosis
from trainshed.model.inference.transform.settings import WHOLE_RECORD

_CONTENT_TYPES = {".csv": "text/csv", ".json": "application/json", ".npy": "application/x-npy"}


def refused_records(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return the content type or the filter that would make the input fit the model."""
    batch = facts.job.spec.batch
    if batch is None:
        return None
    if diagnosis.rule in ("unsupported-content-type", "unreadable-body"):
        # The agent's message names the file whose request failed.
        # The pattern finds each word or path in it, without a full stop at the end.
        suffixes = [posixpath.splitext(word)[1] for word in re.findall(r"[\w./-]*\w", facts.ending.message)]
        meant = next((_CONTENT_TYPES[suffix] for suffix in suffixes if suffix in _CONTENT_TYPES), None)
        if meant and not (batch.content_type or "").startswith(meant):
            note = f"The job sent it as {batch.content_type or 'no content type'}, and its name suggests {meant}."
            return Advice([setting(facts, "set_content_type", type=meant)], note=note)
    counts = re.search(
        r"have (?P<sent>\d+) values, and the model expects (?P<expected>\d+)", diagnosis.summary
    )
    has_one_extra_value = counts is not None and int(counts["sent"]) == int(counts["expected"]) + 1
    if has_one_extra_value and batch.processing.input_filter == WHOLE_RECORD:
        note = "If the extra value is a label or an id in the first column, a filter can drop it."
        all_but_first_column = "$[1:]"  # In JSONPath, the language of InputFilter.
        return Advice([setting(facts, "set_input_filter", filter=all_but_first_column)], note=note)
    return None
