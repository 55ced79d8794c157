"""The part of SageMaker's service model that trainshed serves."""

from trainshed.protocol.validation.shapes import ServiceModel

SAGEMAKER = ServiceModel(
    "sagemaker",
    *("CreateTrainingJob", "DescribeTrainingJob", "ListTrainingJobs"),
    *("StopTrainingJob", "UpdateTrainingJob", "DeleteTrainingJob"),
    *("AddTags", "ListTags", "DeleteTags"),
)
