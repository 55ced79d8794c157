"""Where a processing job's outputs go, however it ends, and what `get` and `gc` do with them."""

import json

import pytest
from botocore.exceptions import ClientError

from support.keys import invite
from support.processing import new_prefix, objects, run, s3_input, s3_output, submit, texts, wait
from support.shed import BUCKET
from support.waiting import wait_until
from trainshed.model.data.locations import S3Location

HOST = "host=$(grep -o 'algo-[0-9]' /opt/ml/config/resourceconfig.json | head -1)"


def fetched(shed, name, folder):
    done = shed.cli("get", name, folder)
    assert done.returncode == 0, done.stderr
    return texts(folder)


def kept_keys(shed):
    listed = shed.client("s3").list_objects_v2(Bucket="trainshed-results").get("Contents", [])
    return [each["Key"].partition("/")[2] for each in listed]


@pytest.mark.parametrize("status", ["Failed", "Stopped"])
def test_a_job_that_does_not_complete_replaces_nothing_and_get_has_its_files(shed, tmp_path, status):
    prefix, uri = new_prefix()
    shed.put(f"{prefix}rows", "good")
    ending = "exit 1" if status == "Failed" else "echo ready; exec sleep 600"
    name = submit(shed, f"printf half > out/rows; {ending}", outputs=[s3_output("out", uri)])
    if status == "Stopped":
        wait_until(lambda: "ready" in shed.printed(name))
        shed.cli("stop", name, check=True)

    assert wait(shed, name)["ProcessingJobStatus"] == status
    assert objects(shed, prefix) == {"rows": "good"}
    assert fetched(shed, name, tmp_path) == {"out/rows": "half"}


def test_a_host_that_succeeds_replaces_nothing_if_another_then_fails(shed, tmp_path):
    prefix, uri = new_prefix()
    shed.put(f"{prefix}algo-1", "good")
    gate = prefix.strip("/")
    script = f"""
        {HOST}
        printf half > out/$host
        [ $host = algo-1 ] && exit 0
        until [ -e ~/.cache/{gate} ]; do sleep 0.02; done; exit 1
    """
    name = submit(shed, script, hosts=2, outputs=[s3_output("out", uri)])
    wait_until(
        lambda: any(each["hosts"]["algo-1"]["ending"] for each in shed.show(name)["Trainshed"]["attempts"])
    )

    shed.release(gate)

    assert wait(shed, name)["ProcessingJobStatus"] == "Failed"
    assert objects(shed, prefix) == {"algo-1": "good"}
    assert fetched(shed, name, tmp_path) == {"out/algo-1": "half", "out/algo-2": "half"}


@pytest.mark.parametrize("hosts", [1, 2])
def test_outputs_reach_local_and_linked_folders(shed, link_folder, folder, tmp_path, hosts):
    linked = f"s3://{link_folder(writable=True)}/deep"
    outputs = [s3_output("linked", linked), s3_output("local", f"file://{tmp_path}/local")]

    name = run(shed, "printf 1 > linked/a; mkdir local/b; printf 2 > local/b/c", hosts=hosts, outputs=outputs)

    assert (texts(folder), texts(tmp_path / "local")) == ({"deep/a": "1"}, {"b/c": "2"})
    assert fetched(shed, name, tmp_path / "got") == {"linked/a": "1", "local/b/c": "2"}


def test_a_job_whose_outputs_cannot_be_delivered_fails_and_keeps_them(shed, tmp_path):
    (tmp_path / "file").touch()

    name = run(
        shed, "printf 1 > out/a", "Failed", hosts=2, outputs=[s3_output("out", f"file://{tmp_path}/file/x")]
    )

    assert "could not be copied to the locations of their outputs" in wait(shed, name)["FailureReason"]
    assert fetched(shed, name, tmp_path / "got") == {"out/a": "1"}


def test_once_a_lone_host_cannot_deliver_an_output_it_keeps_that_and_the_rest(shed, tmp_path):
    (tmp_path / "file").touch()
    prefix, uri = new_prefix()
    shed.put(f"{prefix}b", "good")
    outputs = [s3_output("out", f"file://{tmp_path}/file/x"), s3_output("later", uri)]

    name = run(shed, "printf 1 > out/a; printf 2 > later/b", "Failed", outputs=outputs)

    assert objects(shed, prefix) == {"b": "good"}
    assert fetched(shed, name, tmp_path / "got") == {"out/a": "1", "later/b": "2"}
    assert f"`trainshed get processing/{name}`" in shed.cli("show", name).stdout


def test_an_output_with_a_file_that_has_no_key_replaces_nothing(shed, tmp_path):
    prefix, uri = new_prefix()
    shed.put(f"{prefix}a", "good")

    name = run(
        shed, r"printf 1 > out/a; touch out/$(printf '\377')", "Failed", outputs=[s3_output("out", uri)]
    )

    assert objects(shed, prefix) == {"a": "good"}
    assert fetched(shed, name, tmp_path) == {"out/a": "1"}


def test_jobs_share_a_prefix_and_get_hands_neither_the_others_files(shed, tmp_path):
    prefix, uri = new_prefix()
    first = run(shed, "printf 1 | tee out/own > out/both", outputs=[s3_output("out", uri)])
    second = run(shed, "printf 2 > out/both", outputs=[s3_output("out", uri)])

    partly = shed.cli("get", first, tmp_path / "first")

    assert objects(shed, prefix) == {"both": "2", "own": "1"}
    assert texts(tmp_path / "first") == {"out/own": "1"}
    assert f"both ({uri}both was replaced after the job wrote it)" in partly.stderr
    assert fetched(shed, second, tmp_path / "second") == {"out/both": "2"}
    shed.client("s3").delete_object(Bucket=BUCKET, Key=f"{prefix}both")
    nothing = shed.cli("get", second, tmp_path / "third")
    assert (nothing.returncode, f"{uri}both was deleted" in nothing.stderr) == (2, True)


def test_a_listing_can_name_no_file_outside_its_output(shed, tmp_path):
    name = run(shed, "printf 1 > out/a", outputs=[s3_output("out", f"file://{tmp_path}/out")])
    (tmp_path / "secret").write_text("1")
    forged = [
        {"name": each, "size": 1, "etag": "", "folder": f"file://{tmp_path}"} for each in ("../secret", "a")
    ]
    key = f"{shed.show(name)['Trainshed']['id']}/listings/out/1.algo-1.jsonl"
    shed.connection.put_object(
        S3Location("trainshed-results", key), "\n".join(map(json.dumps, forged)).encode()
    )

    files = shed.connection.call_api("GET", f"/_trainshed/jobs/{name}/results")["files"]

    assert [file["location"] for file in files] == [f"file://{tmp_path}/out/a"]


def test_another_key_names_no_local_path_and_no_output_among_others_results(shed, tmp_path):
    trained = shed.run("open('/opt/ml/model/weights', 'w')")
    _, guest = invite(shed)

    for fields in (
        {"inputs": [s3_input("a", f"file://{tmp_path}")]},
        {"outputs": [s3_output("a", "file:///tmp")]},
    ):
        with pytest.raises(ClientError, match="only the owner's key may name"):
            submit(guest, "", **fields)
    with pytest.raises(ClientError, match=f"overlaps the results of {trained}"):
        submit(guest, "", outputs=[s3_output("a", f"s3://{BUCKET}/{trained}/output")])


def test_gc_leaves_outputs_alone_and_takes_a_failed_jobs_files_only_when_asked(new_shed):
    shed = new_shed()
    prefix, uri = new_prefix()
    outputs = [s3_output("out", uri)]
    run(shed, "printf 1 > out/whole", hosts=2, outputs=outputs)
    run(shed, "printf 1 > out/kept; exit 1", "Failed", outputs=outputs)

    shed.cli("gc", "--retention-days", "0", check=True)

    assert kept_keys(shed) == ["outputs/out/kept"]
    run(shed, "printf 1 > out/later", outputs=outputs)
    run(shed, "printf 1 > out/half; exit 1", "Failed", outputs=outputs)

    shed.cli("gc", "--retention-days", "0", "--models", check=True)

    assert kept_keys(shed) == ["outputs/out/kept"]
    assert shed.keys(prefix) == ["later", "whole"]


def test_hundreds_of_small_files_and_a_large_one_are_all_stored(shed):
    prefix, uri = new_prefix()
    script = "for number in $(seq 450); do echo $number > out/$number; done; seq 100000 > out/large"

    run(shed, script, outputs=[s3_output("out", uri)])

    stored = objects(shed, prefix)
    assert stored.pop("large").split() == [str(number) for number in range(1, 100_001)]
    assert stored == {str(number): f"{number}\n" for number in range(1, 451)}
