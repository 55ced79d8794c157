"""The public buckets that AWS's SageMaker examples read their data and models from.

To link a bucket is to have our S3 API serve the real one on AWS under its name.
"""

import re

_ONE_FOR_ALL_REGIONS = ("sagemaker-sample-files", "aws-ml-blog")  # Both are in us-east-1.
# The starts of names that end with a region, as in sagemaker-sample-data-us-west-2.
_ONE_IN_EACH_REGION = ("sagemaker-example-files-prod-", "sagemaker-sample-data-", "jumpstart-cache-prod-")
AWS_REGION = re.compile(r"[a-z]{2}(-gov)?-[a-z]+-\d")


def sample_buckets(region: str) -> dict[str, str]:
    """Return the names that a program in this region uses, each with the region that its bucket is in."""
    regional = {start + region: region for start in _ONE_IN_EACH_REGION}
    return regional | dict.fromkeys(_ONE_FOR_ALL_REGIONS, "us-east-1")


def advice_on_missing(bucket: str) -> str:
    """Return advice on how to link this sample bucket, or an empty text for any other name."""
    advice = "It is one of AWS's public sample buckets. Link them with `trainshed bucket link-samples{}`."
    if bucket in _ONE_FOR_ALL_REGIONS:
        return advice.format("")
    for start in _ONE_IN_EACH_REGION:
        region = bucket.removeprefix(start)
        if bucket.startswith(start) and AWS_REGION.fullmatch(region):
            return advice.format(f" --region {region}")
    return ""
