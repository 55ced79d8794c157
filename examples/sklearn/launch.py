"""An ordinary SageMaker launcher (SDK v2), with nothing of trainshed in it.

pip install 'sagemaker<3' scikit-learn
trainshed run examples/sklearn/launch.py
"""

import tempfile
from pathlib import Path

import numpy as np
import sagemaker
from sagemaker.sklearn import SKLearn
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

session = sagemaker.Session()
pixels, labels = load_digits(return_X_y=True)
train_rows, test_rows = train_test_split(np.column_stack([labels, pixels]), random_state=0)

channels = {}
with tempfile.TemporaryDirectory() as folder:
    data = Path(folder, "digits.csv")
    for name, rows in {"train": train_rows, "test": test_rows}.items():
        np.savetxt(data, rows, fmt="%d", delimiter=",")
        channels[name] = session.upload_data(str(data), key_prefix=f"digits/{name}")

estimator = SKLearn(
    entry_point="train.py",
    source_dir=str(Path(__file__).parent),
    framework_version="1.2-1",
    role=sagemaker.get_execution_role(session),
    instance_type="ml.m5.large",
    base_job_name="digits",
    hyperparameters={"trees": 200},
    metric_definitions=[{"Name": "accuracy", "Regex": r"test_accuracy=([0-9.]+)"}],
    sagemaker_session=session,
)
estimator.fit(channels)

metrics = estimator.latest_training_job.describe()["FinalMetricDataList"]
accuracy = next(metric["Value"] for metric in metrics if metric["MetricName"] == "accuracy")
print(f"Model: {estimator.model_data}")
print(f"Accuracy on {len(test_rows)} held-out digits: {accuracy:.1%}")

predictor = estimator.deploy(1, "ml.m5.large", entry_point="inference.py")
try:
    samples = test_rows[:10]
    print(f"The endpoint reads ten digits as: {predictor.predict(samples[:, 1:]).tolist()}")
    print(f"Their writers meant:              {samples[:, 0].astype(int).tolist()}")
finally:
    predictor.delete_model()
    predictor.delete_endpoint()
