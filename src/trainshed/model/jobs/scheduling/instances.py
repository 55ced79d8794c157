"""The size of SageMaker's training instance types, from the rules of their families.

In ml.g5.12xlarge, the family is g5 and the size is 12xlarge. As a rule, `large` has 2 vCPUs and `Nxlarge` has
4 times N, and the family fixes the memory for each vCPU.
"""

import re

from trainshed.model.record import Record

GIB = 1024**3
# A key is the first letter of a general family, which has no GPUs, or the whole name of a GPU family.
_GIB_PER_VCPU = {"c": 2, "m": 4, "r": 8, "g4dn": 4, "g5": 4, "g6": 4, "g6e": 8, "g7e": 8, "p3": 7.625}
# The general families, such as `m5`, `c6i` and `c7i-flex`.
_GENERAL_FAMILY = re.compile(r"(?P<letter>[cmr])[4-8](?:i|d|i-flex)?")
# (vCPUs, GiB) of the types that follow no rule.
_IRREGULAR: dict[str, tuple[int, float | None]] = {
    "t3.medium": (2, 4),
    "t3.large": (2, 8),
    "t3.xlarge": (4, 16),
    "t3.2xlarge": (8, 32),
    "c4.xlarge": (4, 7.5),
    "c4.2xlarge": (8, 15),
    "c4.4xlarge": (16, 30),
    "c4.8xlarge": (36, 60),
    "c5n.xlarge": (4, 10.5),
    "c5n.2xlarge": (8, 21),
    "c5n.4xlarge": (16, 42),
    "c5n.9xlarge": (36, 96),
    "c5n.18xlarge": (72, 192),
    "g7e.12xlarge": (48, 512),
    "g7e.24xlarge": (96, 1024),
    "g7e.48xlarge": (192, 2048),
    "p2.xlarge": (4, 61),
    "p2.8xlarge": (32, 488),
    "p2.16xlarge": (64, 732),
    "p3dn.24xlarge": (96, 768),
    "p4d.24xlarge": (96, 1152),
    "p4de.24xlarge": (96, 1152),
    "p5.4xlarge": (16, 256),
    "p5.48xlarge": (192, 2048),
    "p5e.48xlarge": (192, 2048),
    "p5en.48xlarge": (192, 2048),
    "p6-b200.48xlarge": (192, 2048),
    "p6-b300.48xlarge": (192, 4096),
    "p6e-gb200.36xlarge": (144, 960),
    "trn1.2xlarge": (8, 32),
    "trn1.32xlarge": (128, 512),
    "trn1n.32xlarge": (128, 512),
    "trn2.48xlarge": (192, 2048),
}
# For each GPU family: the GiB of one GPU (None if unknown), and the number of GPUs by size.
# A size that is not listed has one GPU.
_GPUS: dict[str, tuple[int | None, dict[str, int]]] = {
    "g4dn": (16, {"12xlarge": 4}),
    "g5": (24, {"12xlarge": 4, "24xlarge": 4, "48xlarge": 8}),
    "g6": (24, {"12xlarge": 4, "24xlarge": 4, "48xlarge": 8}),
    "g6e": (48, {"12xlarge": 4, "24xlarge": 4, "48xlarge": 8}),
    "g7": (None, {"12xlarge": 2, "24xlarge": 4, "48xlarge": 8}),
    "g7e": (96, {"12xlarge": 2, "24xlarge": 4, "48xlarge": 8}),
    "p2": (12, {"8xlarge": 8, "16xlarge": 16}),
    "p3": (16, {"8xlarge": 4, "16xlarge": 8}),
    "p3dn": (32, {"24xlarge": 8}),
    "p4d": (40, {"24xlarge": 8}),
    "p4de": (80, {"24xlarge": 8}),
    "p5": (80, {"48xlarge": 8}),
    "p5e": (141, {"48xlarge": 8}),
    "p5en": (141, {"48xlarge": 8}),
    "p6-b200": (None, {"48xlarge": 8}),
    "p6-b300": (None, {"48xlarge": 8}),
    "p6e-gb200": (None, {"36xlarge": 4}),
}


class InstanceSize(Record, frozen=True, kw_only=True):
    """What one instance of a type has on AWS."""

    vcpus: int
    memory_bytes: int | None  # None when it is not known.
    gpus: int
    gpu_memory_bytes: int | None  # Of each GPU, nominally.


def instance_size(instance_type: str) -> InstanceSize | None:
    """Return a type's size, or None for `local`, `local_gpu` and families that are not known."""
    # For `ml.g5.12xlarge`, the groups are g5, 12xlarge and 12.
    parsed = re.fullmatch(r"ml\.([a-z0-9-]+)\.(medium|large|([1-9]\d{0,2})?xlarge)", instance_type)
    if not parsed:
        return None
    family, size, multiple = parsed.groups()
    general = _GENERAL_FAMILY.fullmatch(family)
    if f"{family}.{size}" in _IRREGULAR:
        vcpus, memory_gib = _IRREGULAR[f"{family}.{size}"]
    elif (general or family in _GPUS) and size != "medium":
        vcpus = 2 if size == "large" else 4 * int(multiple or 1)
        gib_per_vcpu = _GIB_PER_VCPU.get(general["letter"] if general else family)
        memory_gib = gib_per_vcpu * vcpus if gib_per_vcpu else None
    else:
        return None
    gpu_gib, gpus_by_size = _GPUS.get(family, (None, {}))
    return InstanceSize(
        vcpus=vcpus,
        memory_bytes=int(memory_gib * GIB) if memory_gib else None,
        gpus=gpus_by_size.get(size, 1) if family in _GPUS else 0,
        gpu_memory_bytes=gpu_gib * GIB if gpu_gib else None,
    )
