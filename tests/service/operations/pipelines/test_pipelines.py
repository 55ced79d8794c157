"""Pipelines, their versions and their listings, through boto3."""

import pytest
from botocore.exceptions import ClientError

from support.components import needs_current_botocore
from support.keys import invite
from support.pipelines import (
    Execution,
    Pipeline,
    callback,
    condition,
    definition,
    fail,
    get,
    output_of,
    parameter,
    shell,
    training,
)
from support.shed import BUCKET, ROLE, resources, unique


@needs_current_botocore
def test_each_update_is_a_version_that_can_be_described_and_started(shed):
    pipeline = Pipeline(shed, condition("one"))
    client, name = pipeline.client, pipeline.name
    key = unique()
    shed.put(key, definition(condition("two")))
    location = {"Bucket": BUCKET, "ObjectKey": key}
    updated = client.update_pipeline(
        PipelineName=name, PipelineDefinitionS3Location=location, PipelineDescription="d"
    )
    assert updated == {**updated, "PipelineArn": pipeline.arn, "PipelineVersionId": 2}
    client.update_pipeline_version(
        PipelineArn=pipeline.arn,
        PipelineVersionId=1,
        PipelineVersionDisplayName="old",
        PipelineVersionAliasOperations={"Add": ["stable"]},
    )
    old, new = pipeline.run(PipelineVersionAlias="stable"), pipeline.run()
    assert (list(old.steps()), list(new.steps())) == (["one"], ["two"])
    assert old.call("DescribePipelineDefinitionForExecution")["PipelineDefinition"] == definition(
        condition("one")
    )
    described = client.describe_pipeline(PipelineName=pipeline.arn, PipelineVersionId=1)
    assert (described["PipelineVersionDisplayName"], described["PipelineDescription"]) == ("old", "d")
    versions = client.list_pipeline_versions(PipelineName=name)["PipelineVersionSummaries"]
    assert [each["LastExecutionPipelineExecutionArn"] for each in versions] == [new.arn, old.arn]

    def listed(**filters):
        pages = client.get_paginator("list_pipeline_executions").paginate(
            PipelineName=name, MaxResults=1, **filters
        )
        return list(pages.search("PipelineExecutionSummaries[].PipelineExecutionArn"))

    assert listed() == [new.arn, old.arn]
    assert listed(SortBy="PipelineExecutionArn", SortOrder="Ascending") == sorted([new.arn, old.arn])
    assert listed(PipelineVersionAlias="stable") == [old.arn]
    with pytest.raises(ClientError, match=r"ResourceNotFound.*no version 3"):
        pipeline.start(PipelineVersionId=3)


def test_a_pipeline_is_listed_tagged_and_deleted_with_its_executions(shed):
    pipeline = Pipeline(shed, callback("ask"))
    client, name = pipeline.client, pipeline.name
    with pytest.raises(ClientError, match=r"ValidationException.*already exists"):
        client.create_pipeline(PipelineName=name, PipelineDefinition=definition(), RoleArn=ROLE)
    execution = pipeline.start()
    for arn in (pipeline.arn, execution.arn):
        client.add_tags(ResourceArn=arn, Tags=[{"Key": "of", "Value": arn}])
        assert client.list_tags(ResourceArn=arn)["Tags"] == [{"Key": "of", "Value": arn}]
    (summary,) = client.list_pipelines(PipelineNamePrefix=name[:-1])["PipelineSummaries"]
    assert summary["LastExecutionTime"] >= summary["LastModifiedTime"]
    with pytest.raises(ClientError, match="has not ended"):
        client.delete_pipeline(PipelineName=name)
    execution.answer("ask")
    execution.wait()
    client.delete_pipeline(PipelineName=name)
    with pytest.raises(ClientError, match="ResourceNotFound"):
        client.describe_pipeline_execution(PipelineExecutionArn=execution.arn)
    client.create_pipeline(PipelineName=name, PipelineDefinition=definition(), RoleArn=ROLE)
    assert client.list_pipeline_executions(PipelineName=name)["PipelineExecutionSummaries"] == []


def test_a_start_that_is_sure_to_fail_is_refused(shed):
    sized = training("last", arguments={"ResourceConfig": resources(InstanceType=get("Parameters.Type"))})
    count = parameter("Count", "Integer", 1)
    parameters = [parameter("Type", "String"), count, parameter("Mode", "String", "a", EnumValues=["a", "b"])]
    pipeline = Pipeline(shed, sized, parameters=parameters)
    for given, words in [
        ({}, "'Type' has no default"),
        ({"Typ": "x"}, "Did you mean 'Type'"),
        ({"Type": "ml.m5.larg"}, "Step 'last'.*Did you mean 'ml.m5.large'"),
        ({"Type": "local", "Count": "1.5"}, "not a whole number"),
        ({"Type": "local", "Mode": "c"}, "Choose from: a, b"),
    ]:
        with pytest.raises(ClientError, match=words):
            pipeline.start(given)

    misplaced = shell("last", inputs={"in": {"uri": output_of("first"), "LocalPath": "/data"}})
    pipeline.update(shell("first"), misplaced)
    with pytest.raises(ClientError, match=r"Step 'last'.*must begin with /opt/ml/processing"):
        pipeline.start()
    pipeline.update(condition("guard", otherwise=[sized]), parameters=parameters)
    listed = pipeline.run({"Type": "none"}).call("ListPipelineParametersForExecution")["PipelineParameters"]
    assert [each["Value"] for each in listed] == ["none", "1", "a"]


def test_an_execution_has_the_rights_of_whoever_started_it(shed, tmp_path):
    (tmp_path / "private.json").write_text('{"word": "mine"}')
    word = {"Std:JsonGet": {"S3Uri": f"file://{tmp_path}/private.json", "Path": "word"}}
    pipeline = Pipeline(shed, callback("ask"), fail("tell", word), condition("later", after=["ask"]))
    owners = pipeline.start()
    assert owners.metadata("tell") == {"ErrorMessage": "mine"}

    name, member = invite(shed)
    client = member.client("sagemaker")
    for change in (
        lambda: client.update_pipeline(PipelineName=pipeline.name, PipelineDefinition=definition()),
        lambda: client.delete_pipeline(PipelineName=pipeline.name),
        Execution(member, owners.arn).stop,
        lambda: Execution(member, owners.arn).answer("ask"),
    ):
        with pytest.raises(ClientError, match="submitted by owner"):
            change()
    owners.stop()

    members = Execution(
        shed, client.start_pipeline_execution(PipelineName=pipeline.name)["PipelineExecutionArn"]
    )
    assert "Only the owner's key may read" in members.metadata("tell")["ErrorMessage"]
    shed.connection.call_api("DELETE", "/_trainshed/keys", {"name": name})
    members.answer("ask")
    assert "was revoked" in members.wait("Failed").steps()["later"]["FailureReason"]
