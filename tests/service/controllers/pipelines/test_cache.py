"""The cache gives an earlier result only while that is still right, and says why it did not."""

import json
import os

import pytest

from support.pipelines import CACHED, Pipeline, get, output_of, parameter, shell, training
from support.shed import BUCKET, archive, unique
from support.waiting import wait_until


def hits(execution):
    return {name for name, each in execution.steps().items() if "CacheHitResult" in each}


def test_a_step_hits_until_its_input_its_settings_or_its_output_changes(shed):
    key = f"{unique()}/data"
    pipeline = Pipeline(
        shed,
        shell("first", "cp in/data out/", inputs={"in": shed.put(key, "1")}, **CACHED),
        shell(
            "second",
            "cp in/data out/",
            inputs={"in": output_of("first")},
            environment={"N": get("Parameters.N")},
            **CACHED,
        ),
        parameters=[parameter("N", "Integer", 1)],
    )
    first = pipeline.run()
    shed.put(key, "1")
    again = pipeline.run()
    assert again.steps()["second"]["CacheHitResult"] == {"SourcePipelineExecutionArn": first.arn}
    assert again.made_by("first") == first.made_by("first")
    assert pipeline.run({"N": 2}).misses() == {"second": "Since it last ran, Environment.N has changed."}

    overwritten = shed.put(f"{first.id}/second/data", "other").removesuffix("data")
    mended = pipeline.run()
    assert mended.misses() == {"second": f"Its earlier output in {overwritten} has changed."}
    shed.client("s3").delete_object(Bucket=BUCKET, Key=f"{mended.id}/second/data")
    assert "is gone" in pipeline.run().misses()["second"]

    source = shed.put(key, "2")
    changed = pipeline.run()
    assert changed.misses()["first"] == f"Since it last ran, the contents of {source} have changed."
    assert shed.get(f"{changed.id}/second/data") == b"2"


def test_changes_are_seen_in_every_kind_of_input(shed, tmp_path, folder, link_folder):
    local = tmp_path / "local"
    local.mkdir()
    (local / "a").write_text("1")
    listed, named, code = (f"{unique()}/{name}" for name in ("a", "a", "sourcedir.tar.gz"))
    entries = [{"prefix": shed.put(listed, "1").removesuffix("a")}, "a"]
    manifest = {"uri": shed.put(unique(), json.dumps(entries)), "S3DataType": "ManifestFile"}
    code_uri = shed.put(code, archive({"a.py": "1", "b.py": "1"}))
    pipeline = Pipeline(
        shed,
        shell("local", inputs={"in": f"file://{local}"}, **CACHED),
        shell("linked", inputs={"in": f"s3://{link_folder({'a': b'1'})}/"}, **CACHED),
        shell("manifest", inputs={"in": manifest}, **CACHED),
        shell("variable", environment={"FLAGS": f"--table={shed.put(named, '1')} --fast"}, **CACHED),
        training(
            "code",
            arguments={"HyperParameters": {"sagemaker_submit_directory": get("Parameters.Code")}},
            **CACHED,
        ),
        parameters=[parameter("Code", "String", code_uri)],
    )
    everything = pipeline.run().steps().keys()
    same_code = shed.put(f"{unique()}/sourcedir.tar.gz", archive({"b.py": "1", "a.py": "1"}))
    assert hits(pipeline.run({"Code": same_code})) == everything

    before = (local / "a").stat()
    (local / "a").write_text("2")
    os.utime(local / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    (folder / "b").write_text("new")
    shed.put(listed, "2")
    shed.put(named, "2")
    shed.put(code, archive({"a.py": "1", "b.py": "2"}))
    misses = pipeline.run().misses()
    assert misses.keys() == everything
    assert all("the contents of" in reason for reason in misses.values()), misses


def test_a_result_is_not_used_if_its_input_was_written_while_the_job_ran(shed):
    key, gate = f"{unique()}/data", unique()
    script = f"until [ -e ~/.cache/{gate} ]; do sleep 0.02; done"
    pipeline = Pipeline(shed, shell("slow", script, inputs={"in": shed.put(key, "1")}, **CACHED))
    execution = pipeline.start()
    execution.metadata("slow")
    shed.put(key, "2")
    shed.put(key, "1")
    shed.release(gate)
    execution.wait()
    assert "was written to, so it is unknown" in pipeline.run().misses()["slow"]


@pytest.mark.full
def test_a_result_expires_and_goes_with_its_job(shed):
    brief = {"CacheConfig": {"Enabled": True, "ExpireAfter": "PT1S"}}
    pipeline = Pipeline(shed, shell("brief", **brief), shell("deleted", **CACHED))
    pipeline.client.delete_processing_job(ProcessingJobName=pipeline.run().made_by("deleted"))
    assert "has been deleted" in pipeline.run().misses()["deleted"]
    assert "older than ExpireAfter" in wait_until(lambda: pipeline.run().misses().get("brief"))
