"""Model packages through boto3, for a `Shed`."""

from urllib.parse import quote

from support.shed import unique


def create_group(shed, **fields):
    name = unique("group")
    shed.client("sagemaker").create_model_package_group(ModelPackageGroupName=name, **fields)
    return name


def register(shed, *containers, group=None, **fields):
    """Add a version to the group, or to a new one, and return its ARN."""
    if containers:
        fields["InferenceSpecification"] = {"Containers": list(containers)}
    if "ModelPackageName" not in fields:
        fields["ModelPackageGroupName"] = group or create_group(shed)
    return shed.client("sagemaker").create_model_package(**fields)["ModelPackageArn"]


def describe(shed, arn):
    return shed.client("sagemaker").describe_model_package(ModelPackageName=arn)


def name_of(arn):
    return arn.partition(":model-package/")[2]


def report(uri):
    """Return ModelMetrics with one report."""
    return {"ModelQuality": {"Statistics": {"ContentType": "application/json", "S3Uri": uri}}}


def train(shed, weights="weights", **fields):
    """Run a training job that saves this text, and return its name and its model's address."""
    script = f"import os; open(os.environ['SM_MODEL_DIR'] + '/weights', 'w').write({weights!r})"
    name = shed.run(script, **fields)
    return name, shed.show(name)["ModelArtifacts"]["S3ModelArtifacts"]


def details(shed, arn):
    """Return what `trainshed models NAME --json` prints."""
    return shed.connection.call_api("GET", f"/_trainshed/models/{quote(arn, safe='')}")
