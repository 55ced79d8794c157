"""Groups, versions, approval and listings, through boto3."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError

from support.keys import invite
from support.models import OWN_IMAGE, create_model, own_container
from support.registry import create_group, describe, name_of, register
from support.shed import BUCKET, unique

BARE = {"Image": OWN_IMAGE}


def test_versions_count_from_one_and_are_never_given_out_again(shed):
    sagemaker = shed.client("sagemaker")
    group = create_group(shed, ModelPackageGroupDescription="Churn", Tags=[{"Key": "team", "Value": "a"}])
    described = sagemaker.describe_model_package_group(ModelPackageGroupName=group)
    group_arn = described["ModelPackageGroupArn"]
    assert described["ModelPackageGroupDescription"] == "Churn"
    assert sagemaker.list_tags(ResourceArn=group_arn)["Tags"] == [{"Key": "team", "Value": "a"}]
    first = register(shed, BARE, group=group)
    second = register(shed, BARE, group=group_arn)
    sagemaker.delete_model_package(ModelPackageName=second)
    third = register(shed, BARE, group=group)
    assert [name_of(arn) for arn in (first, second, third)] == [f"{group}/1", f"{group}/2", f"{group}/3"]
    with pytest.raises(ClientError, match=r"ValidationException.*does not exist"):
        describe(shed, second)
    batch = sagemaker.batch_describe_model_package(ModelPackageArnList=[first, second])
    assert batch["ModelPackageSummaries"][first]["InferenceSpecification"] == {"Containers": [BARE]}
    assert list(batch["BatchDescribeModelPackageErrorMap"]) == [second]

    with pytest.raises(ClientError, match="already exists"):
        sagemaker.create_model_package_group(ModelPackageGroupName=group)
    with pytest.raises(ClientError, match="still contains model packages"):
        sagemaker.delete_model_package_group(ModelPackageGroupName=group)
    sagemaker.delete_model_package(ModelPackageName=first)
    sagemaker.delete_model_package(ModelPackageName=f"{group}/3")
    sagemaker.delete_model_package_group(ModelPackageGroupName=group_arn)
    with pytest.raises(ClientError, match="does not exist"):
        register(shed, BARE, group=group)


def test_requests_at_once_get_a_version_each_unless_they_share_a_token(shed):
    group = create_group(shed)
    container = own_container(shed)
    tokens = [unique(), unique(), unique()]
    with ThreadPoolExecutor(6) as pool:
        arns = list(
            pool.map(lambda token: register(shed, container, group=group, ClientToken=token), tokens * 2)
        )
    assert arns[:3] == arns[3:]
    assert {name_of(arn) for arn in arns} == {f"{group}/1", f"{group}/2", f"{group}/3"}


def test_listings_filter_and_put_the_newest_first(shed):
    group = create_group(shed)
    for number in range(1, 12):
        register(shed, BARE, group=group, ModelApprovalStatus="Approved" if number % 2 else "Rejected")
    register(shed, BARE, ModelPackageName=f"{group}-alone")

    def listed(**filters):
        pages = shed.client("sagemaker").get_paginator("list_model_packages").paginate(**filters)
        packages = pages.build_full_result()["ModelPackageSummaryList"]
        return [package.get("ModelPackageVersion", "alone") for package in packages]

    approved = listed(ModelPackageGroupName=group, ModelApprovalStatus="Approved", SortBy="CreationTime")
    assert approved == [11, 9, 7, 5, 3, 1]
    assert listed(ModelPackageGroupName=group, SortBy="Name", SortOrder="Ascending") == list(range(1, 12))
    assert listed(ModelPackageGroupName=group[:-1]) == []
    assert listed(NameContains=group) == ["alone"]
    assert len(listed(NameContains=group, ModelPackageType="Versioned")) == 11
    assert len(listed(NameContains=group, ModelPackageType="Both")) == 12
    with pytest.raises(ClientError, match="already exists"):
        register(shed, BARE, ModelPackageName=f"{group}-alone")


def test_fields_are_echoed_and_updated(shed):
    fields = {
        "ModelPackageDescription": "First try",
        "Domain": "MACHINE_LEARNING",
        "MetadataProperties": {"CommitId": "abc"},
        "CustomerMetadataProperties": {"a": "1", "b": "2"},
        "ModelCard": {"ModelCardContent": "{}", "ModelCardStatus": "Draft"},
    }
    arn = register(shed, **fields)
    assert fields.items() <= describe(shed, arn).items()
    specification = {"Containers": [own_container(shed)]}
    shed.client("sagemaker").update_model_package(
        ModelPackageArn=arn,
        CustomerMetadataProperties={"c": "3"},
        CustomerMetadataPropertiesToRemove=["a"],
        ModelCard={"ModelCardStatus": "Approved"},
        InferenceSpecification=specification,
    )
    updated = describe(shed, arn)
    assert updated["CustomerMetadataProperties"] == {"b": "2", "c": "3"}
    assert updated["ModelCard"] == {"ModelCardContent": "{}", "ModelCardStatus": "Approved"}
    assert updated["InferenceSpecification"] == specification
    assert updated["ModelApprovalStatus"] == "PendingManualApproval"
    with pytest.raises(ClientError, match="cannot be replaced"):
        shed.client("sagemaker").update_model_package(
            ModelPackageArn=arn, InferenceSpecification={"Containers": [own_container(shed)]}
        )


def test_a_model_or_a_package_as_the_source_gives_the_containers(shed):
    container = own_container(shed)
    model = shed.client("sagemaker").describe_model(ModelName=create_model(shed, container))
    first = register(shed, SourceUri=model["ModelArn"])
    assert describe(shed, first)["InferenceSpecification"]["Containers"] == [container]
    (copied,) = describe(shed, register(shed, SourceUri=first))["InferenceSpecification"]["Containers"]
    assert copied["ModelDataUrl"].startswith("s3://trainshed-registry/")


def test_any_member_approves_but_only_the_submitter_edits(shed, tmp_path):
    arn = register(shed, own_container(shed))
    name, member = invite(shed)
    theirs = member.client("sagemaker")
    with pytest.raises(ClientError, match='Invalid approval status "PendingManualApproval"'):
        create_model(member, {"ModelPackageName": arn})
    theirs.update_model_package(
        ModelPackageArn=arn, ModelApprovalStatus="Approved", ApprovalDescription="Fine"
    )
    described = describe(shed, arn)
    assert (described["ModelApprovalStatus"], described["ApprovalDescription"]) == ("Approved", "Fine")
    assert described["LastModifiedBy"]["UserProfileName"] == name
    create_model(member, {"ModelPackageName": arn})
    with pytest.raises(ClientError, match="AccessDenied"):
        theirs.update_model_package(ModelPackageArn=arn, CustomerMetadataProperties={"a": "b"})
    with pytest.raises(ClientError, match="AccessDenied"):
        theirs.delete_model_package(ModelPackageName=arn)
    with pytest.raises(ClientError, match="only the owner's key"):
        register(member, {**BARE, "ModelDataUrl": f"file://{tmp_path}"})


@pytest.mark.parametrize(
    ("container", "fields", "problem"),
    [
        ({**BARE, "ModelDataUrl": f"s3://{BUCKET}/none.tar.gz"}, {}, "Could not find model data"),
        (
            {**BARE, "Environment": {"SAGEMAKER_SUBMIT_DIRECTORY": "s3://none/code.tar.gz"}},
            {},
            "Could not find",
        ),
        (BARE, {"ModelPackageName": "both", "ModelPackageGroupName": "both"}, "exactly one of"),
        (BARE, {"SourceAlgorithmSpecification": {"SourceAlgorithms": [{"AlgorithmName": "a"}]}}, "not serve"),
    ],
)
def test_a_package_that_could_never_be_deployed_is_refused(shed, container, fields, problem):
    with pytest.raises(ClientError, match=problem):
        register(shed, container, **fields)
