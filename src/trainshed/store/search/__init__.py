"""The index behind SageMaker's Search operation."""
