"""The one summary of a job, and the ways to name a job."""

import json

import pytest

from support.shed import unique
from trainshed.client.jobs.job import find_job
from trainshed.client.jobs.listing import list_jobs
from trainshed.client.service.connection import ServiceError


def test_a_job_is_found_by_its_name_its_kind_its_arn_and_its_id(shed):
    name = shed.run("print('hello')")
    described = shed.show(name)
    job_id = described["Trainshed"]["id"]

    for text in (name, f"training/{name}", described["TrainingJobArn"], job_id, f"training/{job_id}"):
        assert find_job(shed.connection, text)[1]["id"] == job_id
    assert "hello" in shed.cli("logs", f"training/{name}").stdout
    assert "The job succeeded" in shed.cli("why", f"training/{name}").stdout


@pytest.mark.parametrize("route", ["endpoint", "tuning"])
def test_a_wait_that_could_never_run_out_is_refused(shed, route):
    with pytest.raises(ServiceError, match="wait_s"):
        shed.connection.call_api("GET", f"/_trainshed/{route}", {"name": "any", "wait_s": "nan"})


def test_a_handle_does_not_pass_to_the_next_job_of_its_name(shed):
    name = shed.run("pass")
    first, _ = find_job(shed.connection, name)
    first.wait()
    shed.cli("rm", name, check=True)
    shed.run("pass", name=name)

    with pytest.raises(ServiceError, match="has been deleted"):
        first.describe()


def test_the_listing_filters_by_kind_and_json_stays_the_answer_of_list(shed):
    family = unique()
    names = [shed.run("pass", name=f"{family}-{number}") for number in range(2)]

    listed = list_jobs(shed.connection, {"contains": family, "kind": "training"}, None)
    assert [(job["reference"], job["status"]) for job in listed] == [(n, "completed") for n in names[::-1]]
    request = {"NameContains": family, "SortBy": "CreationTime", "SortOrder": "Descending"}
    from_aws = shed.connection.sagemaker("ListTrainingJobs", request)["TrainingJobSummaries"]
    assert json.loads(shed.cli("ls", family, "--json").stdout) == from_aws
    assert "not a kind of job" in shed.cli("ls", "--kind", "odd").stderr
