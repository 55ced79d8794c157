"""Small pipelines whose steps run Python scripts, uploaded as the SDK uploads them, for a `Shed`."""

import json

from support.processing import ROOT, request, s3_input
from support.shed import ROLE, unique
from trainshed.client.submit.executions import start_execution, wait_for_end

CACHED = {"CacheConfig": {"Enabled": True, "ExpireAfter": "P1D"}}
# A script that goes on until `shed.release(NAME)`.
HELD = """
import os, time
while not os.path.exists(os.path.expanduser("~/.cache/{name}")):
    time.sleep(0.02)
"""


def script_step(shed, name, text="", after=(), variables=None, **fields):
    """Return a processing step that runs the text as NAME.py."""
    code = s3_input("code", shed.put(f"sources/{unique()}/{name}.py", text), "input/code")
    command = {"ImageUri": "trainshed", "ContainerEntrypoint": ["python3", f"{ROOT}/input/code/{name}.py"]}
    arguments = request(inputs=[code], AppSpecification=command, Environment=variables or {})
    del arguments["ProcessingJobName"]
    return {"Name": name, "Type": "Processing", "Arguments": arguments, "DependsOn": list(after), **fields}


def gate_step(after, if_steps, else_steps):
    """Return the step `gate`, which takes its first branch if the parameter Rate is under 1."""
    condition = {"Type": "LessThan", "LeftValue": {"Get": "Parameters.Rate"}, "RightValue": 1}
    arguments = {"Conditions": [condition], "IfSteps": if_steps, "ElseSteps": else_steps}
    return {"Name": "gate", "Type": "Condition", "Arguments": arguments, "DependsOn": after}


def fail_step(message):
    return {"Name": "refuse", "Type": "Fail", "Arguments": {"ErrorMessage": message}}


def create_pipeline(shed, *steps):
    """Return the name of a new pipeline, which has the parameter Rate."""
    name = unique("pipe")
    rate = {"Name": "Rate", "Type": "Float", "DefaultValue": 0.5}
    definition = json.dumps({"Version": "2020-12-01", "Parameters": [rate], "Steps": steps})
    shed.client("sagemaker").create_pipeline(PipelineName=name, PipelineDefinition=definition, RoleArn=ROLE)
    return name


def execute(shed, pipeline, **parameters):
    """Return the details of a new execution, once it has ended."""
    return wait_for_end(shed.connection, start_execution(shed.connection, pipeline, parameters))
