"""The toolkit's distributions, each checked by a result that only real communication gives."""

import json
import re
from contextlib import suppress

import psutil
import pytest

import trainshed
from support.components import ROOT, program, python_of
from support.shed import endings, resources
from support.waiting import wait_until

ALL_REDUCE = """
import os, socket, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(10 ** dist.get_rank())
dist.all_reduce(total)
open(f"/opt/ml/model/{dist.get_rank()}", "w").write(f"{socket.gethostname()} {total.item()} {sys.argv[1:]}")
dist.destroy_process_group()
"""
# Gloo's threads get the processor last, so one still holds the collective's tensors when the script ends.
ENDS_ON_A_COLLECTIVE = """
import os, sys, torch.distributed as dist
dist.init_process_group("gloo")
core = min(os.sched_getaffinity(0))
for thread in map(int, os.listdir("/proc/self/task")):
    os.sched_setaffinity(thread, [core])
    if thread != os.getpid():
        os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))
sys.setswitchinterval(60)
dist.all_gather_object([None] * dist.get_world_size(), "done")
"""
MPI_SUM = """
import os, socket
from mpi4py import MPI
rank, total = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.allreduce(10 ** MPI.COMM_WORLD.rank)
seen = [socket.gethostname(), total, os.environ.get("WORD"), os.environ.get("SM_HP_BATCH-SIZE")]
open(f"/opt/ml/model/{rank}", "w").write(" ".join(map(str, seen)))
"""
# The last rank takes longer than mpirun would give it, and the others leave at once.
SAVES_ON_SIGTERM = """
import os, signal, sys, time
rank = os.environ.get("RANK") or os.environ["OMPI_COMM_WORLD_RANK"]
def save(*_):
    time.sleep(2.5 * (rank == "1"))
    open(f"/opt/ml/model/{rank}", "a").write("saved")
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
print("listening")
time.sleep(600)
"""
GROUPS = {
    "VolumeSizeInGB": 1,
    "InstanceGroups": [
        {"InstanceGroupName": name, "InstanceType": "ml.m5.large", "InstanceCount": count}
        for name, count in (("data", 1), ("train", 2))
    ],
}


def job(flag, hosts=2, per_host=None, environment="sdk-v2", **values):
    if flag in ("mpi", "pytorch_ddp", "distributed_dataparallel"):
        program("mpirun")
    values[f"sagemaker_{flag}_enabled"] = True
    if per_host:
        values["sagemaker_mpi_num_of_processes_per_host"] = per_host
    return {
        "ResourceConfig": hosts if isinstance(hosts, dict) else resources(InstanceCount=hosts),
        "HyperParameters": {name: json.dumps(value) for name, value in values.items()},
        "options": {"interpreter": python_of(environment)},
    }


def saved(shed, name):
    return [content.decode() for _, content in sorted(shed.artifact(name).items())]


def running_ranks(shed, name):
    ranks = []
    for process in shed.processes(name):
        with suppress(psutil.Error, KeyError):
            ranks.append(process.environ()["RANK"])
    return ranks


def test_the_ddp_example_ends_with_the_same_weights_on_both_hosts(shed):
    name = shed.run((ROOT / "examples/pytorch/ddp.py").read_text(), **job("torch_distributed", epochs=2))

    found = [re.search(r"rank (\d) of 2 has weights (\S+)", shed.log(name, f"algo-{n}")) for n in (1, 2)]
    assert [each[1] for each in found] == ["0", "1"]
    assert found[0][2] == found[1][2]
    assert "Running torchrun --nnodes 2 --nproc_per_node 1 --master_addr algo-1" in shed.log(name)


@pytest.mark.full
def test_ranks_that_end_on_a_collective_do_not_abort_as_python_exits(shed):
    name = shed.submit(ENDS_ON_A_COLLECTIVE, **job("torch_distributed"))

    assert endings(shed.wait(name)) == ["succeeded"], shed.log(name)


def test_a_torchrun_whose_ranks_have_ended_does_not_hold_up_another_hosts_failure(shed):
    script = (
        "import gate, os\nif os.environ['RANK'] == '1':\n    gate.wait()\n    {}['label']\nprint('ended')"
    )
    name = shed.submit(script, **job("torch_distributed"))
    shed.wait_for_log(name, "ended")
    wait_until(lambda: running_ranks(shed, name) == ["1"])

    shed.release(name)

    assert "KeyError: 'label'" in shed.wait(name)["FailureReason"]
    assert "grace period is over" not in shed.log(name)


@pytest.mark.full
def test_two_lone_hosts_run_torchrun_at_once(shed):
    # To torchrun, --no would be short for several of its own options.
    settings = job("torch_distributed", hosts=1, per_host=2, no=1)
    for name in [shed.submit(ALL_REDUCE, **settings) for _ in range(2)]:
        assert endings(shed.wait(name)) == ["succeeded"], shed.log(name)
        assert saved(shed, name) == ["algo-1 11 ['--no', '1']"] * 2


@pytest.mark.parametrize(
    "flag", ["distributed_dataparallel", pytest.param("pytorch_ddp", marks=pytest.mark.full)]
)
def test_pytorchddp(shed, flag):
    name = shed.run(ALL_REDUCE, **job(flag))

    assert saved(shed, name) == ["algo-1 11 []", "algo-2 11 []"]
    assert "`smddp` is not available" in shed.log(name)


def test_mpi_spans_the_hosts_and_takes_the_users_options(shed):
    values = {
        "sagemaker_mpi_custom_mpi_options": "-x 'WORD=a b' --NCCL_DEBUG WARN -mca pml ob1",
        "batch-size": 8,
    }

    name = shed.run(MPI_SUM, **job("mpi", per_host=2, **values))

    assert saved(shed, name) == ["algo-1 1111 a b 8"] * 2 + ["algo-2 1111 a b 8"] * 2


def test_mpi_on_one_host(shed):
    assert saved(shed, shed.run(MPI_SUM, **job("mpi", 1, 2))) == ["algo-1 11 None None"] * 2


def test_hosts_outside_the_distributions_groups_run_the_script_alone(shed):
    settings = job("mpi", GROUPS, sagemaker_distribution_instance_groups=["train"])
    script = MPI_SUM.replace("{rank}", "{socket.gethostname()}")

    name = shed.run(script, **settings)

    assert saved(shed, name) == ["algo-1 1 None None", "algo-2 11 None None", "algo-3 11 None None"]


def test_the_exception_of_a_rank_on_another_host_is_the_reason(shed):
    script = "from mpi4py import MPI\nif MPI.COMM_WORLD.rank: {}['label']\nMPI.COMM_WORLD.barrier()"

    assert "KeyError: 'label'" in shed.failure(script, **job("mpi"))


@pytest.mark.parametrize("flag", ["mpi", "torch_distributed"])
def test_sigterm_reaches_each_rank_once_and_all_get_time_to_save(shed, flag):
    name = shed.submit(SAVES_ON_SIGTERM, **job(flag))
    wait_until(lambda: sum(shed.log(name, f"algo-{n}").count("listening") for n in (1, 2)) == 2, 120)

    shed.stop(name)

    assert endings(shed.wait(name)) == ["stopped"]
    assert saved(shed, name) == ["saved"] * 2
    assert "grace period is over" not in shed.log(name) + shed.log(name, "algo-2")


def test_ssh_carries_streams_and_the_exit_code_and_needs_the_secret(shed):
    script = """
    import json, os, subprocess
    def ssh(**variables):
        argv = ["ssh", "-o", "BatchMode=yes", "root@algo-2", "hostname; cat; echo oops >&2; exit 3"]
        done = subprocess.run(argv, input="x" * 300000, capture_output=True, text=True, env={**os.environ, **variables})
        return [done.returncode, done.stdout[:8], len(done.stdout), done.stderr[:11]]
    *known, secret = json.loads(os.environ["TRAINSHED_CLUSTER_SECRET"])
    json.dump([ssh(), ssh(TRAINSHED_CLUSTER_SECRET=json.dumps([*known, "wrong"]))], open("/opt/ml/model/ssh", "w"))
    """

    name = shed.run(script, **job("mpi", sagemaker_mpi_num_processes=1))

    assert json.loads(saved(shed, name)[0]) == [
        [3, "algo-2\nx", 300007, "oops\n"],
        [255, "", 0, "ssh: algo-2"],
    ]


@pytest.mark.parametrize(
    ("fixing", "fields"),
    [("os.environ['MASTER_PORT'] = '29500'", {}), ("", {"Environment": {"MASTER_PORT": "29500"}})],
)
def test_two_lone_hosts_that_fix_master_port_do_not_clash(shed, fixing, fields):
    listen = "server = socket.create_server(('127.0.0.1', int(os.environ['MASTER_PORT'])))"
    names = [
        shed.hold(f"import gate, os, socket\n{fixing}\n{listen}\ngate.wait()", **fields) for _ in range(2)
    ]

    for name in names:
        shed.release(name)
        assert endings(shed.wait(name)) == ["succeeded"]


def test_tf_config_for_mirrored_workers_names_the_distributions_hosts(shed):
    settings = job("multi_worker_mirrored_strategy", GROUPS, sagemaker_distribution_instance_groups=["train"])

    name = shed.run("import os; print(os.environ.get('TF_CONFIG'))", **settings)

    assert shed.printed(name) == ["None"]
    assert json.loads(shed.printed(name, "algo-3")[0]) == {
        "cluster": {"worker": ["algo-2:8890", "algo-3:8890"]},
        "task": {"type": "worker", "index": 1},
        "environment": "cloud",
    }


@pytest.mark.full
def test_tensorflow_mirrored_workers_reduce(shed):
    script = """
    import tensorflow as tf
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    index = strategy.cluster_resolver.task_id
    total = strategy.reduce("SUM", strategy.run(lambda: tf.constant(10.0 ** index)), axis=None)
    open(f"/opt/ml/model/{index}", "w").write(str(float(total)))
    """

    assert (
        saved(shed, shed.run(script, **job("multi_worker_mirrored_strategy", environment="heavy")))
        == ["11.0"] * 2
    )


@pytest.mark.full
def test_tensorflow_parameter_servers_hold_shared_variables_until_the_master_ends(shed):
    script = """
    import json, os, time, tensorflow.compat.v1 as tf
    tf.disable_eager_execution()
    config = json.loads(os.environ["TF_CONFIG"])
    server = tf.train.Server(config["cluster"], job_name=config["task"]["type"], task_index=config["task"]["index"])
    with tf.device("/job:ps/task:1"):
        shared = tf.Variable(42, name="shared")
    session = tf.Session(server.target, config=tf.ConfigProto(device_filters=["/job:ps"]))
    if config["task"]["type"] == "worker":
        session.run(shared.initializer)
    else:
        is_set = tf.is_variable_initialized(shared)
        while not session.run(is_set):
            time.sleep(0.1)
        time.sleep(3)  # The worker's script has ended by now.
        open("/opt/ml/model/value", "w").write(str(session.run(shared)))
    """

    assert saved(shed, shed.run(script, **job("parameter_server", environment="heavy"))) == ["42"]


@pytest.mark.parametrize(
    ("flag", "values", "entry", "expected"),
    [
        ("pytorch_xla_multi_worker", {}, "train.py", "pytorchxla is not supported"),
        ("torch_distributed", {}, "train.sh", "needs a .py entry point"),
        ("torch_distributed", {"per_host": "two"}, "train.py", "Give a whole number above 0"),
        ("mpi", {"sagemaker_mpi_custom_mpi_options": "-x 'A"}, "train.py", "Fix its quotes"),
        ("mpi", {"sagemaker_distribution_instance_groups": ["typo"]}, "train.py", "have no host"),
    ],
)
def test_what_cannot_be_honoured_is_refused(shed, flag, values, entry, expected):
    assert expected in shed.failure("", entry=entry, **job(flag, hosts=1, **values))


def test_a_flag_without_effect_is_reported(shed):
    log = shed.log(
        shed.run("", **job("parameter_server", 1, sagemaker_multi_worker_mirrored_strategy_enabled=True))
    )

    assert "parameter_server has no effect with one host" in log
    assert "multi_worker_mirrored_strategy has no effect beside parameter_server" in log


def test_our_estimator_asks_for_a_distribution_in_the_sdks_words(shed, monkeypatch, tmp_path):
    monkeypatch.setenv("TRAINSHED_HOME", str(shed.home))
    (tmp_path / "train.py").write_text(
        "import os; open('/opt/ml/model/' + os.environ['RANK'], 'w').write(os.environ['WORD'])"
    )
    choice = {"enabled": True, "processes_per_host": 2, "custom_mpi_options": "-x WORD=given"}
    distribution = {"pytorchddp": choice, "instance_groups": ["homogeneousCluster"]}
    program("mpirun")

    trainshed.Estimator(str(tmp_path / "train.py"), distribution=distribution).fit(job_name="estimated")

    assert saved(shed, "estimated") == ["given"] * 2
