"""Faults of the cluster itself, so each test has one of its own."""

import json

import pytest

from support.components import python_of
from support.machines.cluster import CONFIG, HEAD, ClusterShed, ray_cluster
from support.shed import BUCKET, channel, endings, resources
from support.waiting import wait_until

pytestmark = [pytest.mark.xdist_group("ray"), pytest.mark.timeout(600)]

STEPS, RATE = 20, 0.01
ROWS = {"algo-1": (1.0, 3.0), "algo-2": (2.0, 10.0)}
# Each rank has one row, so only gradients that were really averaged give the expected weight.
TRAIN = f"""
import gate, json, os, socket, time, torch
import torch.distributed as dist

assert 20000 <= int(os.environ["MASTER_PORT"]) < 29000
dist.init_process_group("gloo")
host, state = os.environ["SM_CURRENT_HOST"], "/opt/ml/checkpoints/state.json"
x, y = json.load(open("/opt/ml/input/data/train/rows.json"))[host]
start, weight = json.load(open(state)) if os.path.exists(state) else (0, 0.0)
print("from step", start, "on", socket.gethostbyname(host))
layer = torch.nn.Linear(1, 1, bias=False, dtype=torch.float64)
layer.weight.data.fill_(weight)
model = torch.nn.parallel.DistributedDataParallel(layer)
optimizer = torch.optim.SGD(model.parameters(), lr={RATE})
for step in range(start + 1, {STEPS} + 1):
    optimizer.zero_grad()
    ((model(torch.tensor([x], dtype=torch.float64)) - y) ** 2).sum().backward()
    optimizer.step()
    if step == 8:
        if dist.get_rank() == 0:
            json.dump([step, layer.weight.item()], open(state, "w"))
        print("at the gate")
        while True:
            dist.barrier()
            time.sleep(0.2)
json.dump(layer.weight.item(), open(f"/opt/ml/model/{{host}}", "w"))
dist.destroy_process_group()
"""


def expected_weight():
    weight = 0.0
    for _ in range(STEPS):
        weight -= RATE * sum(2 * x * (weight * x - y) for x, y in ROWS.values()) / len(ROWS)
    return weight


def test_ddp_finishes_correctly_after_a_node_is_killed_and_replaced():
    with ray_cluster([], []) as shed:
        mapping = f'[[images]]\npattern = "trainshed"\ninterpreter = "{python_of("sdk-v2")}"\n'
        (shed.home / "config.toml").write_text(CONFIG + mapping)
        name = shed.submit(
            TRAIN,
            HyperParameters={"sagemaker_torch_distributed_enabled": "true"},
            InputDataConfig=[channel("train", shed.put("data/rows.json", json.dumps(ROWS)))],
            CheckpointConfig={"S3Uri": f"s3://{BUCKET}/state"},
            ResourceConfig=resources(InstanceCount=2),
            RetryStrategy={"MaximumRetryAttempts": 1},
        )

        def starts(host):
            return [line.split()[-3::2] for line in shed.printed(name, host) if "from step" in line]

        wait_until(lambda: shed.keys("state/") or endings(shed.show(name)), 240)
        assert shed.keys("state/") == ["state.json"], shed.log(name)
        # The node that wrote the checkpoint, so that only the store has it now.
        lost = shed.cluster.node_at(starts("algo-1")[0][1])
        lost.kill()
        wait_until(lambda: "The cluster has 1 with" in (shed.show(name)["Trainshed"]["waiting_for"] or ""))
        assert shed.processes(name) == []
        new = shed.cluster.add_node()
        job = shed.wait(name)

        assert endings(job) == ["host_lost", "succeeded"], shed.log(name)
        assert lost.address in job["Trainshed"]["attempts"][0]["ending"]["message"]
        assert [[step for step, _ in starts(host)] for host in ROWS] == [["0", "8"]] * 2
        assert new.address in [starts(host)[1][1] for host in ROWS]
        weights = {host: json.loads(content) for host, content in shed.artifact(name).items()}
        assert weights == pytest.approx(dict.fromkeys(ROWS, expected_weight()), rel=1e-9)


@pytest.mark.full
def test_a_node_that_cannot_reach_the_service_says_so_and_one_lost_in_its_absence_is_missed():
    with ray_cluster([]) as shed:
        flags = ("--ray", f"{HEAD}:6379")
        hidden = ClusterShed(shed.cluster, "hidden", "store_timeout_s = 3", flags)
        assert "The Ray node 10.77.0.2 cannot reach the service" in hidden.failure("")
        hidden.close()

        name = shed.hold(RetryStrategy={"MaximumRetryAttempts": 1})
        shed.cli("shutdown")
        shed.cluster.nodes[0].kill()
        shed.cluster.add_node()
        shed.start()
        shed.release(name)

        assert endings(shed.wait(name)) == ["host_lost", "succeeded"]
