"""A launcher from the days of SDK v1: the old argument names, no inputs and no source_dir."""

from sagemaker.tensorflow import TensorFlow

estimator = TensorFlow(
    entry_point="train.py",
    role="SageMakerRole",
    train_instance_count=1,
    train_instance_type="local_gpu",
    framework_version="2.2.0",
    py_version="py37",
)
estimator.fit()
