import botocore.session
import pytest

from trainshed.model.jobs.scheduling.instances import instance_size

GIB = 1024**3


@pytest.mark.parametrize(
    ("instance_type", "vcpus", "memory_gib", "gpus", "gpu_gib"),
    [
        ("ml.m5.large", 2, 8, 0, None),
        ("ml.m4.10xlarge", 40, 160, 0, None),
        ("ml.c5.9xlarge", 36, 72, 0, None),
        ("ml.c4.8xlarge", 36, 60, 0, None),
        ("ml.r8i-flex.2xlarge", 8, 64, 0, None),
        ("ml.g4dn.12xlarge", 48, 192, 4, 16),
        ("ml.g5.16xlarge", 64, 256, 1, 24),
        ("ml.g7e.12xlarge", 48, 512, 2, 96),
        ("ml.g7e.48xlarge", 192, 2048, 8, 96),
        ("ml.p3.2xlarge", 8, 61, 1, 16),
        ("ml.p4d.24xlarge", 96, 1152, 8, 40),
        ("ml.p5.4xlarge", 16, 256, 1, 80),
        ("ml.trn1.32xlarge", 128, 512, 0, None),
    ],
)
def test_a_type_has_its_published_size(instance_type, vcpus, memory_gib, gpus, gpu_gib):
    size = instance_size(instance_type)

    assert (size.vcpus, size.memory_bytes, size.gpus) == (vcpus, memory_gib * GIB, gpus)
    assert size.gpu_memory_bytes == (gpu_gib and gpu_gib * GIB)


def test_every_training_type_is_known_and_only_g_and_p_have_gpus():
    model = botocore.session.get_session().get_service_model("sagemaker")

    for instance_type in model.shape_for("TrainingInstanceType").enum:
        assert (instance_size(instance_type).gpus > 0) == instance_type.startswith(("ml.g", "ml.p"))


@pytest.mark.parametrize("instance_type", ["local", "local_gpu", "ml.z9.large", "ml.m5.huge", ""])
def test_other_types_have_no_size(instance_type):
    assert instance_size(instance_type) is None
