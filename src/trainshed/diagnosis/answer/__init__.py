"""Words the answer: the summary and the fix of the rule that fits, with this job's own names and figures."""
