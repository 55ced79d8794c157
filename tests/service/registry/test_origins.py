"""The way back from a package to the jobs, the code and the data that made it."""

import json

from support import processing
from support.models import OWN_IMAGE
from support.registry import describe, details, register, train
from support.shed import BUCKET, channel, unique
from support.tuning import listed, start_tuning, trials_of, wait_for_tuning


def origin_of(shed, uri):
    """Register a model, and return the source of its archive."""
    (source,) = details(shed, register(shed, {"Image": OWN_IMAGE, "ModelDataUrl": uri}))["origin"]
    return source


def read_by(job):
    return {(source["role"], source["name"]): source for source in job["sources"]}


def writers(source):
    return [job["name"] for job in source["jobs"]]


def prepare(shed, folder, text, **fields):
    outputs = [processing.s3_output("out", folder)]
    return processing.run(shed, f"echo {text} > out/rows", outputs=outputs, **fields)


def test_it_leads_through_a_repacking_job_to_the_data_and_outlives_the_jobs(new_shed):
    shed = new_shed()
    _, folder = processing.new_prefix()
    raw = shed.put(f"{unique()}/raw.csv", "1")
    prepare(shed, folder, "earlier")
    prepared = prepare(shed, folder, "used", inputs=[processing.s3_input("raw", raw)])
    trained, model = train(shed, InputDataConfig=[channel("train", folder)], HyperParameters={"rate": "0.1"})
    later = prepare(shed, folder, "later")
    repacked, archive = train(shed, "repacked", InputDataConfig=[channel("training", model)])
    arn = register(shed, {"Image": OWN_IMAGE, "ModelDataUrl": archive})

    swept = json.loads(shed.cli("gc", "--retention-days=0", "--models", "--json", check=True).stdout)
    assert len(swept["kept"]) == 3
    assert later in str(swept["removed"])
    shed.cli("rm", trained, check=True)

    (source,) = details(shed, arn)["origin"]
    assert (writers(source), source["change"]) == ([repacked], None)
    (job,) = read_by(source["jobs"][0])["input", "training"]["jobs"]
    assert (job["name"], job["reference"], job["hyperparameters"]) == (trained, None, {"rate": "0.1"})
    assert read_by(job)["code", "train.py"]["uri"] == f"s3://{BUCKET}/sources/{trained}.tar.gz"
    data = read_by(job)["input", "train"]
    assert (writers(data), data["change"]) == ([prepared], "changed")
    assert read_by(data["jobs"][0]).keys() == {("code", ""), ("input", "raw")}

    # A program may read the address from the package, and register or deploy that.
    shed.client("s3").delete_object(Bucket=BUCKET, Key=f"{repacked}/output/model.tar.gz")
    shed.cli("rm", repacked, check=True)
    copy = describe(shed, arn)["InferenceSpecification"]["Containers"][0]["ModelDataUrl"]
    assert writers(origin_of(shed, copy)) == [repacked]


def test_a_job_is_not_named_for_files_that_a_person_has_replaced(shed):
    prefix, folder = processing.new_prefix()
    prepare(shed, folder, "made")
    shed.put(f"{prefix}rows", "by hand")
    name, model = train(shed, InputDataConfig=[channel("train", folder)])
    assert writers(read_by(origin_of(shed, model)["jobs"][0])["input", "train"]) == []
    shed.put(f"{name}/output/model.tar.gz", "another model")
    assert writers(origin_of(shed, model)) == []


def test_a_copy_leads_to_the_trial_that_wrote_the_same_bytes(shed):
    script = f"open(os.environ['SM_MODEL_DIR'] + '/weights', 'w').write('{unique()}'); print('loss=1')"
    tuning = start_tuning(shed, script, listed(depth=[3]))
    wait_for_tuning(shed, tuning)
    trial = trials_of(shed, tuning)[0]["TrainingJobName"]
    copy = shed.put(f"{unique()}/best.tar.gz", shed.get(f"{trial}/output/model.tar.gz"))
    (job,) = origin_of(shed, copy)["jobs"]
    assert (job["name"], job["parent"]) == (trial, {"kind": "tuning", "name": tuning})
    assert job["hyperparameters"] == {"depth": "3"}


def test_a_local_output_folder_leads_to_the_last_job_that_wrote_there(shed, tmp_path):
    output = {"S3OutputPath": f"file://{tmp_path}"}
    train(shed, "first", OutputDataConfig=output)
    second, _ = train(shed, "second", OutputDataConfig=output)
    assert writers(origin_of(shed, f"file://{tmp_path}/model.tar.gz")) == [second]
