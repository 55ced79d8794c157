"""Tells from a log where its job ran, so that `reader.py` can word the fix for that place."""

import re
from collections.abc import Sequence

from trainshed.diagnosis.text.excerpts import Excerpt
from trainshed.diagnosis.text.lines import OWN_PREFIX
from trainshed.model.diagnosis import Facts, Platform

# The first that fits wins. A scheduler's own messages come before SageMaker's paths, since SageMaker's
# images also run on clusters. A mere mention of Slurm is a weaker sign, so Slurm has a second entry.
_SIGNS: tuple[tuple[Platform, str], ...] = (
    ("trainshed", re.escape(OWN_PREFIX)),
    ("slurm", r"slurmstepd|srun: |sbatch: |StepId=\d|\*\*\* (?:JOB|STEP) \d"),
    (
        "sagemaker",
        r"/opt/ml/(?:code|input/|model|output|checkpoints|processing)|sagemaker[-_/\\.]|algo-\d|SM_(?:CHANNEL|HP)"
        r"|AlgorithmError|UnexpectedStatusException|TrainingJob|training_job_"
        r"|[Tt]raining job(?: [a-z]+ed\b|\.\.\.| \S+: )|Customer Error",
    ),
    ("slurm", r"SLURM_?[A-Z]|SLURM |#SBATCH|[Ss]lurm[-_ /]"),
    (
        "kubernetes",
        r"kubectl|kubelet|[Kk]ubernetes|KUBERNETES_|[Kk]ubeflow|\.svc\.cluster|\[pod/|\[Pod "
        r"|PyTorchJob|CrashLoopBackOff|ImagePullBackOff|Reason: +(?:OOMKilled|Evicted)"
        r"|-(?:master|worker|launcher)-\d+[: .]",
    ),
)


def platform_of(excerpts: Sequence[Excerpt], facts: Facts) -> Platform:
    """Return where the job ran, from the facts or else from the words in its log."""
    if facts.platform:
        return facts.platform
    if facts.job_name:
        return "trainshed"
    for platform, pattern in _SIGNS:
        if any(re.search(pattern, excerpt.text) for excerpt in excerpts):
            return platform
    return "plain"
