"""An ordinary SageMaker pipeline (SDK v2): it prepares data, trains, and registers the model if that is good.

pip install 'sagemaker<3' scikit-learn
trainshed run examples/pipeline/launch.py
"""

from pathlib import Path

import sagemaker
from sagemaker.inputs import TrainingInput
from sagemaker.processing import ProcessingOutput
from sagemaker.sklearn import SKLearn, SKLearnModel, SKLearnProcessor
from sagemaker.workflow.condition_step import ConditionStep
from sagemaker.workflow.conditions import ConditionGreaterThan
from sagemaker.workflow.fail_step import FailStep
from sagemaker.workflow.model_step import ModelStep
from sagemaker.workflow.parameters import ParameterFloat, ParameterInteger
from sagemaker.workflow.pipeline import Pipeline
from sagemaker.workflow.pipeline_context import PipelineSession
from sagemaker.workflow.steps import CacheConfig, ProcessingStep, TrainingStep

here = Path(__file__).parent
scripts = here.parent / "sklearn"  # The training and inference scripts are those of the other example.
session = PipelineSession()
role = sagemaker.get_execution_role(session)
common = {"framework_version": "1.2-1", "role": role, "sagemaker_session": session}
machine = {"instance_type": "ml.m5.large", "instance_count": 1}
cache = CacheConfig(enable_caching=True, expire_after="P30D")

trees = ParameterInteger("Trees", default_value=100)
min_accuracy = ParameterFloat("MinAccuracy", default_value=0.9)

parts = ("train", "test")
outputs = [ProcessingOutput(f"/opt/ml/processing/{part}", output_name=part) for part in parts]
processor = SKLearnProcessor(**common, **machine)
prepare = ProcessingStep(
    "prepare", step_args=processor.run(str(here / "prepare.py"), outputs=outputs), cache_config=cache
)

estimator = SKLearn(
    str(scripts / "train.py"),
    hyperparameters={"trees": trees},
    metric_definitions=[{"Name": "accuracy", "Regex": r"test_accuracy=([0-9.]+)"}],
    **common,
    **machine,
)
prepared = prepare.properties.ProcessingOutputConfig.Outputs
channels = {part: TrainingInput(prepared[part].S3Output.S3Uri) for part in parts}
train = TrainingStep("train", step_args=estimator.fit(channels), cache_config=cache)

model = SKLearnModel(
    train.properties.ModelArtifacts.S3ModelArtifacts, entry_point=str(scripts / "inference.py"), **common
)
package = model.register(["application/x-npy"], ["application/x-npy"], model_package_group_name="digits")
check = ConditionStep(
    "check",
    conditions=[ConditionGreaterThan(train.properties.FinalMetricDataList["accuracy"].Value, min_accuracy)],
    if_steps=[ModelStep("register", package)],
    else_steps=[FailStep("reject", error_message="The model is not accurate enough.")],
)

pipeline = Pipeline("digits", [trees, min_accuracy], steps=[prepare, train, check], sagemaker_session=session)
pipeline.upsert(role_arn=role)
execution = pipeline.start()
execution.wait()
for step in reversed(execution.list_steps()):
    print(f"{step['StepName']}: {step['StepStatus']}")
