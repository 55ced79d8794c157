"""SDK v2 registers models, and deploys and transforms from their packages."""

import checks
from checks import ROLE, no_sdk_sleeps, write
from sagemaker import Model, ModelPackage, Predictor, Session
from sagemaker.s3 import S3Downloader
from sagemaker.sklearn import SKLearn
from scoring import AS_LINES, IMAGE, LINES, SCRIPT, shown_package

TRAIN = f"""{SCRIPT}
if __name__ == "__main__":
    open("/opt/ml/model/factor", "w").write("3")
"""
CSV = {"content_types": ["text/csv"], "response_types": ["text/csv"]}


def trained():
    estimator = SKLearn(write("train.py", TRAIN), "1.2-1", role=ROLE, instance_type="ml.m5.large")
    estimator.fit()
    return estimator


def check_an_estimator_is_registered_and_its_package_transforms():
    estimator = trained()
    registered = estimator.register(**CSV, model_package_group_name="tripling", description="First")
    assert registered.model_package_arn.endswith(":model-package/tripling/1")
    registered.update_customer_metadata({"ticket": "7"})
    session = Session()
    package = ModelPackage(ROLE, model_package_arn=registered.model_package_arn, sagemaker_session=session)
    transformer = package.transformer(1, "ml.m5.large", **AS_LINES)
    transformer.transform(session.upload_data(write("rows.csv", "1\n2\n")), **LINES)
    assert S3Downloader.read_file(f"{transformer.output_path}/rows.csv.out") == "3\n6\n"
    shown = shown_package("tripling/1")
    assert (shown["approval"], shown["metadata"]) == ("approved", {"ticket": "7"})
    assert shown["origin"][0]["jobs"][0]["name"] == estimator.latest_training_job.name


def check_a_repacked_model_is_deployed_from_its_package_and_leads_to_its_job():
    estimator = trained()
    write("handler/score.py", SCRIPT)
    model = Model(IMAGE, estimator.model_data, ROLE, entry_point="score.py", source_dir="handler")
    model.sagemaker_session = Session()
    package = model.register(
        **CSV, model_package_group_name="repacked", source_uri="https://example.invalid/run"
    )
    (source,) = shown_package("repacked/1")["origin"]
    assert source["uri"] != estimator.model_data
    assert source["repacked_from"]["jobs"][0]["name"] == estimator.latest_training_job.name
    with no_sdk_sleeps():
        package.deploy(1, "ml.m5.large", endpoint_name="repacked")
    predictor = Predictor("repacked")
    assert predictor.predict("5", {"ContentType": "text/csv"}) == b"15"
    predictor.delete_endpoint()


checks.serve(globals())
