import pytest

from trainshed.client.jobs.job import find_job


@pytest.mark.parametrize(("folder", "has_model"), [("model", True), ("output/data", False)])
def test_a_model_is_listed_only_if_the_job_saved_one(shed, folder, has_model):
    name = shed.run(f"open('/opt/ml/{folder}/weights', 'w').close()")
    job, _ = find_job(shed.connection, name)
    uri = job.describe()["ModelArtifacts"]["S3ModelArtifacts"]

    assert job.status == "Completed"
    assert (uri in shed.cli("show", name, check=True).stdout) == has_model
    assert (uri in job._repr_html_()) == has_model
