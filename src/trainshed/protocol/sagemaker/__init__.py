"""SageMaker's requests and responses, to and from our records."""
