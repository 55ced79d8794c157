"""`trainshed models`, and deploying what it lists."""

import json

from support import hosting
from support.registry import create_group, register, report


def test_a_version_is_listed_approved_deployed_and_traced_from_its_endpoint(new_shed):
    shed = new_shed(hosting.SERVING_IMAGE)
    save = "import os, shutil; shutil.copytree('saved', os.environ['SM_MODEL_DIR'], dirs_exist_ok=True)"
    job = shed.run(save, {"saved/label": "trained", "saved/code/inference.py": hosting.HANDLER})
    model = shed.show(job)["ModelArtifacts"]["S3ModelArtifacts"]
    scores = shed.put(
        "scores.json", '{"regression_metrics": {"mse": {"value": 4.5, "a": NaN, "b": -Infinity}}}'
    )
    group = create_group(shed)
    container = {"Image": hosting.IMAGE, "ModelDataUrl": model, "Environment": hosting.VARIABLES}
    register(shed, container, group=group, ModelMetrics=report(scores))
    register(
        shed, container, group=group, ModelMetrics=report(f"{scores}.missing"), CertifyForMarketplace=True
    )
    shed.put("scores.json", '{"mse": 9}')

    def printed(*arguments):
        return shed.cli(*arguments, check=True).stdout

    assert printed("models").splitlines()[1].split()[:5] == [group, "2", f"{group}/2", "Pending", "-"]
    assert [line.split()[:3] for line in printed("models", group).splitlines()] == [
        ["NAME", "STATUS", "mse"],
        [f"{group}/2", "Pending", "-"],
        [f"{group}/1", "Pending", "4.5"],
    ]
    notices = " ".join(json.loads(printed("models", f"{group}/2", "--json"))["notices"])
    assert "no report at" in notices
    assert "CertifyForMarketplace is stored but has no effect" in notices
    assert f"trainshed models {group}/1 --approve" in shed.cli("deploy", f"{group}/1").stderr
    assert "is a group" in shed.cli("models", group, "--approve").stderr

    assert printed("models", f"{group}/1", "--approve", "-m", "Good enough") == f"{group}/1: Approved\n"
    assert printed("deploy", group) == f"{group}\n"
    assert hosting.ask(shed, group)["label"] == "trained"
    shown = " ".join(printed("models", f"{group}/1").split())
    assert "Approved by owner Good enough" in shown
    assert f"Endpoint {group}" in shown
    endpoint = " ".join(printed("endpoints", group).split())
    assert f"Package {group}/1" in endpoint
    assert f"model: {model} written by the training job {job} code train.py: s3://" in endpoint
