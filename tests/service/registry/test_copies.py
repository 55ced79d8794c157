"""A package keeps the very bytes that were registered, whatever becomes of the originals."""

import io
import tarfile

import pytest
from botocore.exceptions import ClientError

from support import processing
from support.models import (
    OWN_IMAGE,
    OWN_IMAGE_MAPPING,
    create_model,
    own_container,
    own_server_archive,
    submit_transform,
    transform_outputs,
)
from support.registry import describe, register
from support.shed import BUCKET, unique
from trainshed.model.data.locations import parse_location

REGISTRY = "trainshed-registry"


def described_container(shed, arn):
    return describe(shed, arn)["InferenceSpecification"]["Containers"][0]


def read(shed, uri):
    return shed.connection.get_object(parse_location(uri))


def test_what_was_registered_is_served_until_nothing_needs_it(new_shed):
    shed = new_shed(OWN_IMAGE_MAPPING)
    sagemaker = shed.client("sagemaker")
    container = own_container(shed, "def answer(body, headers): return b'first ' + os.environb[b'WORD']")
    arn = register(shed, container, ModelApprovalStatus="Approved", ClientToken="once")
    key = container["ModelDataUrl"].removeprefix(f"s3://{BUCKET}/")
    shed.put(key, own_server_archive("def answer(body, headers): return b'second'"))
    model = create_model(shed, {"ModelPackageName": arn, "Environment": {"WORD": "model"}})

    shed.kill_service()
    assert register(shed, container, ClientToken="once") == arn
    sagemaker.delete_model_package(ModelPackageName=arn)
    assert "model packages" not in shed.cli("gc", "--models", check=True).stdout
    job = submit_transform(shed, model, {"rows": "1\n"})
    shed.wait(job)
    assert transform_outputs(shed, job) == {"rows.out": "first model\n"}

    sagemaker.delete_model(ModelName=model)
    assert "the files of deleted model packages" in shed.cli("gc", check=True).stdout
    assert shed.client("s3").list_objects_v2(Bucket=REGISTRY)["KeyCount"] == 0


def test_describe_gives_the_copy_once_the_original_has_gone_and_nobody_can_change_that(shed):
    s3 = shed.client("s3")
    key = f"{unique()}/model.tar.gz"
    original = shed.put(key, b"weights")
    arn = register(shed, {"Image": OWN_IMAGE, "ModelDataUrl": original})
    assert described_container(shed, arn)["ModelDataUrl"] == original
    s3.delete_object(Bucket=BUCKET, Key=key)
    copy = described_container(shed, arn)["ModelDataUrl"]
    place = {"Bucket": REGISTRY, "Key": copy.removeprefix(f"s3://{REGISTRY}/")}

    with pytest.raises(ClientError, match="never change"):
        s3.put_object(**place, Body=b"other")
    with pytest.raises(ClientError, match="never change"):
        s3.delete_object(**place)
    assert s3.delete_objects(Bucket=REGISTRY, Delete={"Objects": [{"Key": place["Key"]}]})["Errors"]
    with pytest.raises(ClientError, match="never change"):
        processing.submit(shed, "true", outputs=[processing.s3_output("out", copy.rpartition("/")[0])])
    assert read(shed, copy) == b"weights"


@pytest.mark.parametrize("through_link", [False, True])
def test_a_folder_that_is_edited_in_place_leaves_the_package_as_it_was(shed, tmp_path, through_link):
    (tmp_path / "model" / "inner").mkdir(parents=True)
    weights = tmp_path / "model" / "inner" / "weights"
    weights.write_text("first")
    (tmp_path / "model-2").write_text("another model")
    uri = f"file://{tmp_path}/model"
    if through_link:
        bucket = unique()
        shed.connection.call_api(
            "PUT", "/_trainshed/link", {"bucket": bucket}, body={"type": "folder", "path": str(tmp_path)}
        )
        uri = f"s3://{bucket}/model"
    source = {"S3Uri": uri, "S3DataType": "S3Prefix", "CompressionType": "None"}
    arn = register(shed, {"Image": OWN_IMAGE, "ModelDataSource": {"S3DataSource": source}})
    assert described_container(shed, arn)["ModelDataSource"]["S3DataSource"] == source
    weights.write_text("the second")
    copy = described_container(shed, arn)["ModelDataSource"]["S3DataSource"]["S3Uri"]
    listed = shed.client("s3").list_objects_v2(Bucket=REGISTRY, Prefix=copy.removeprefix(f"s3://{REGISTRY}/"))
    assert listed["KeyCount"] == 1
    assert read(shed, f"{copy}/inner/weights") == b"first"


def test_a_local_folder_of_code_is_kept_as_an_archive(shed, tmp_path):
    (tmp_path / "inference.py").write_text("first")
    variables = {"SAGEMAKER_SUBMIT_DIRECTORY": f"file://{tmp_path}"}
    arn = register(shed, {"Image": OWN_IMAGE, "Environment": variables})
    (tmp_path / "inference.py").write_text("the second")
    copy = described_container(shed, arn)["Environment"]["SAGEMAKER_SUBMIT_DIRECTORY"]
    with tarfile.open(fileobj=io.BytesIO(read(shed, copy))) as archive:
        assert archive.extractfile("inference.py").read() == b"first"
