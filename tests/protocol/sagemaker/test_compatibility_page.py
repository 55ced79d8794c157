"""docs/reference/compatibility.md says of each operation and field what the code does with it."""

import re

import botocore.session
import pytest

from support.components import ROOT, needs_current_botocore
from support.s3 import send_signed
from trainshed.protocol.sagemaker.endpoints import unserved as endpoints
from trainshed.protocol.sagemaker.processing import unserved as processing
from trainshed.protocol.sagemaker.training import unserved as training

PAGE = (ROOT / "docs/reference/compatibility.md").read_text()
# Stored, and too common to be worth a notice.
QUIET_PROCESSING_FIELDS = {"RoleArn", "ProcessingResources.ClusterConfig.VolumeSizeInGB"}
QUIET_TRAINING_FIELDS = {
    "RoleArn",
    "AlgorithmSpecification.EnableSageMakerMetricsTimeSeries",
    "ResourceConfig.VolumeSizeInGB",
}


def treatments(heading):
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*?`) \| (honoured|stored only|refused) \|", section, re.MULTILINE)
    return {name: treatment for names, treatment in rows for name in re.findall("`(.*?)`", names)}


def model(name):
    return botocore.session.get_session().get_service_model(name)


def leaves(shape, path=()):
    while shape.type_name == "list":
        shape = shape.member
    if shape.type_name != "structure" or not shape.members:
        return [path]
    return [leaf for name, member in shape.members.items() for leaf in leaves(member, (*path, name))]


@needs_current_botocore
@pytest.mark.parametrize(
    "operation",
    ["CreateTrainingJob", "CreateProcessingJob", "CreateModel", "CreateTransformJob", "CreateEndpointConfig"],
)
def test_every_field_has_a_row_and_every_row_a_field(operation):
    rows = treatments(f"{operation} fields")
    fields = leaves(model("sagemaker").operation_model(operation).input_shape)
    lineages = [{".".join(path[: end + 1]) for end in range(len(path))} for path in fields]
    assert [max(lineage) for lineage in lineages if not lineage & rows.keys()] == []
    assert rows.keys() - set().union(*lineages) == set()


@pytest.mark.parametrize(
    ("operation", "unserved", "quiet"),
    [
        ("CreateTrainingJob", training, QUIET_TRAINING_FIELDS),
        ("CreateProcessingJob", processing, QUIET_PROCESSING_FIELDS),
        ("CreateEndpointConfig", endpoints, {"ProductionVariants.VolumeSizeInGB", "ExecutionRoleArn"}),
    ],
)
def test_rows_agree_with_what_is_stored_and_refused(operation, unserved, quiet):
    rows = treatments(f"{operation} fields")
    assert {name for name in rows if rows[name] == "stored only"} == unserved.STORED_FIELDS.keys() | quiet
    assert {rows[name] for name in unserved.REFUSED_FIELDS} == {"refused"}


@pytest.mark.parametrize(
    ("heading", "name"),
    [("SageMaker", "sagemaker"), ("CloudWatch Logs", "logs"), ("CloudWatch", "cloudwatch")],
)
@needs_current_botocore
def test_the_listed_operations_are_exactly_those_served(shed, heading, name):
    service = model(name)

    def is_served(operation):
        target = {"X-Amz-Target": f"{service.metadata['targetPrefix']}.{operation}"}
        answer = send_signed(shed, "POST", "/", b"{}", target, service=service.signing_name)
        assert answer.status < 500
        return b"UnsupportedOperation" not in answer.body

    assert set(filter(is_served, service.operation_names)) == treatments(f"{heading} operations").keys()
