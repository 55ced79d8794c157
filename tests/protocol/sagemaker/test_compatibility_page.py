"""docs/reference/compatibility.md says of each operation and field what the code does with it."""

import re
import sys
from pathlib import Path

import botocore.session
import pytest

from support.components import ROOT, needs_current_botocore
from support.s3 import send_signed

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PAGE = (ROOT / "docs/reference/compatibility.md").read_text()
KNOWN_FIELDS = tomllib.loads(Path(__file__).with_name("known_fields.toml").read_text())


def listed_fields(operation):
    """Return the fields in the page's table of those that are refused or have no effect."""
    section = PAGE.partition(f"### {operation}\n")[2].partition("\n#")[0]
    section = section.replace("A container's `", "`PrimaryContainer.")
    return set(re.findall(r"^\| `(.*?)`", section, re.MULTILINE))


def listed_operations(service_name):
    cells = re.findall(rf"^\| `{service_name}` \| (.*?) \|", PAGE, re.MULTILINE)
    return set(re.findall(r"`(\w+)`", " ".join(cells)))


def model(name):
    return botocore.session.get_session().get_service_model(name)


def leaves(shape, path=()):
    while shape.type_name == "list":
        shape = shape.member
    if shape.type_name != "structure" or not shape.members:
        return [path]
    return [leaf for name, member in shape.members.items() for leaf in leaves(member, (*path, name))]


@needs_current_botocore
@pytest.mark.parametrize("operation", KNOWN_FIELDS)
def test_every_field_of_awss_model_is_accounted_for(operation):
    """A field that AWS adds fails this, until it is honoured or reported as having no effect."""
    accounted_for = listed_fields(operation) | set(KNOWN_FIELDS[operation])
    fields = leaves(model("sagemaker").operation_model(operation).input_shape)
    # For each field, its own dotted path and those of the structures that it lies in.
    lineages = [{".".join(path[: end + 1]) for end in range(len(path))} for path in fields]

    assert [max(lineage) for lineage in lineages if not lineage & accounted_for] == []
    assert accounted_for - set().union(*lineages) == set()


@pytest.mark.parametrize("name", ["sagemaker", "logs", "cloudwatch"])
@needs_current_botocore
def test_the_listed_operations_are_exactly_those_served(shed, name):
    service = model(name)

    def is_served(operation):
        target = {"X-Amz-Target": f"{service.metadata['targetPrefix']}.{operation}"}
        answer = send_signed(shed, "POST", "/", b"{}", target, service=service.signing_name)
        assert answer.status < 500
        return b"UnsupportedOperation" not in answer.body

    assert set(filter(is_served, service.operation_names)) == listed_operations(name)
