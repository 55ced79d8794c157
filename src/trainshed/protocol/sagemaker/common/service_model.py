"""SageMaker's service model, against which requests are checked."""

from trainshed.protocol.validation.shapes import ServiceModel

SAGEMAKER = ServiceModel("sagemaker")
