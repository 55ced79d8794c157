"""The SDKs' own launch scripts: v3's Torchrun and MPI, and @remote's three launchers in either SDK."""

import importlib.metadata
import io
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import checks
from checks import raises, write

IS_V2 = importlib.metadata.version("sagemaker").startswith("2.")
if IS_V2:
    from sagemaker.remote_function import SparkConfig, remote
else:
    from sagemaker.core.remote_function import SparkConfig, remote

# The tests map it to the environment that has torch.
IMAGE = "763104351884.dkr.ecr.us-east-1.amazonaws.com/pytorch-training:2.6.0-cpu-py312"
SETTINGS = {"role": checks.ROLE, "instance_type": "ml.m5.large", "instance_count": 2}
TORCH_SUM = """
import socket, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(10 ** dist.get_rank())
dist.all_reduce(total)
open(f"/opt/ml/model/{dist.get_rank()}", "w").write(f"{socket.gethostname()} {total.item()}")
dist.destroy_process_group()
"""
# The driver starts only process_count_per_node ranks in all, unless it is told otherwise.
SPREAD = ["--map-by", "node", "--bind-to", "none"]
MPI_SUM = """
import socket
from mpi4py import MPI
total = MPI.COMM_WORLD.allreduce(10 ** MPI.COMM_WORLD.rank)
assert "SM_HOSTS=" in open("/etc/environment").read()
open(f"/opt/ml/model/{MPI.COMM_WORLD.rank}", "w").write(f"{socket.gethostname()} {total}")
"""
SAVES_ON_SIGTERM = """
import boto3, os, signal, socket, sys, time
def save(*_):
    time.sleep(2.5 * (socket.gethostname() == "algo-2"))
    open(f"/opt/ml/model/{socket.gethostname()}", "a").write("saved")
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
boto3.client("s3").put_object(Bucket="gates", Key=f"{os.environ['TRAINING_JOB_NAME']}/{socket.gethostname()}", Body=b"")
time.sleep(600)
"""


def start(name, script, hosts, kind, **settings):
    from sagemaker.core.training.configs import Compute, SourceCode
    from sagemaker.train import distributed
    from sagemaker.train.model_trainer import ModelTrainer

    write(f"{name}/train.py", script)
    trainer = ModelTrainer(
        training_image=IMAGE,
        base_job_name=name,
        source_code=SourceCode(source_dir=name, entry_script="train.py"),
        compute=Compute(instance_type="ml.m5.large", instance_count=hosts),
        distributed=getattr(distributed, kind)(**settings),
    )
    trainer.train(wait=False)
    return trainer._latest_training_job


def saved(job):
    job.wait(logs=True)
    bucket, key = job.model_artifacts.s3_model_artifacts[5:].split("/", 1)
    archive = boto3.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read()
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return [tar.extractfile(name).read().decode() for name in sorted(tar.getnames())]


def system_files():
    return {
        path: path.read_bytes() for path in map(Path, ("/etc/environment", "/usr/sbin/sshd")) if path.exists()
    }


def check_trainer_torchrun():
    assert saved(start("torchrun", TORCH_SUM, 2, "Torchrun")) == ["algo-1 11", "algo-2 11"]


def check_trainers_that_share_nodes_do_not_clash():
    script = f"import os; assert 20000 <= int(os.environ['MASTER_PORT']) < 29000{TORCH_SUM}"
    jobs = [start(f"shared{n}", script, 2, "Torchrun") for n in range(2)]
    assert [saved(job) for job in jobs] == [["algo-1 11", "algo-2 11"]] * 2


def check_trainer_mpi():
    before = system_files()
    job = start("mpi", MPI_SUM, 2, "MPI", process_count_per_node=2, mpi_additional_options=SPREAD)
    assert saved(job) == ["algo-1 11", "algo-2 11"]
    assert system_files() == before


def check_trainers_on_one_host_do_not_clash():
    kinds = [("Torchrun", TORCH_SUM), ("MPI", MPI_SUM)] * 2
    jobs = [
        start(f"lone{n}", script, 1, kind, process_count_per_node=2) for n, (kind, script) in enumerate(kinds)
    ]
    assert [saved(job) for job in jobs] == [["algo-1 11"] * 2] * 4


def check_sigterm_reaches_a_trainers_ranks():
    s3 = boto3.client("s3")
    s3.create_bucket(Bucket="gates")
    for kind, settings in {
        "Torchrun": {},
        "MPI": {"process_count_per_node": 2, "mpi_additional_options": SPREAD},
    }.items():
        job = start(f"stopped-{kind}", SAVES_ON_SIGTERM, 2, kind, **settings)
        while s3.list_objects_v2(Bucket="gates", Prefix=job.training_job_name)["KeyCount"] < 2:
            assert job.refresh().training_job_status == "InProgress"
            time.sleep(0.2)
        job.stop()
        assert saved(job) == ["saved"] * 2


def torch_hosts():
    import socket

    import torch.distributed as dist

    dist.init_process_group("gloo")
    names = [None] * dist.get_world_size()
    dist.all_gather_object(names, socket.gethostname())
    dist.destroy_process_group()
    return names


def check_remote_torchrun():
    assert remote(torch_hosts, use_torchrun=True, nproc_per_node=1, **SETTINGS)() == ["algo-1", "algo-2"]


def check_remote_torchruns_on_one_host_do_not_clash():
    function = remote(torch_hosts, use_torchrun=True, nproc_per_node=2, **{**SETTINGS, "instance_count": 1})
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(lambda _: function(), range(2))) == [["algo-1"] * 2] * 2


def check_remote_mpirun():
    @remote(
        use_mpirun=True,
        nproc_per_node=2,
        environment_variables={"OMPI_MCA_rmaps_base_mapping_policy": "node"},
        **SETTINGS,
    )
    def hosts():
        import socket

        from mpi4py import MPI

        return MPI.COMM_WORLD.allgather(socket.gethostname())

    assert hosts() == ["algo-1", "algo-2"]


def check_remote_spark():
    config = SparkConfig(
        submit_py_files=[write("spark_helper.py", "FACTOR = 3")],
        configuration={"Classification": "spark-defaults", "Properties": {"spark.mine": "set"}},
    )

    @remote(spark_config=config, **SETTINGS)
    def count():
        from pyspark.sql import SparkSession

        def task(number):
            import socket

            import spark_helper

            return socket.gethostname(), number * spark_helper.FACTOR

        spark = SparkSession.builder.getOrCreate()
        sums = spark.sparkContext.parallelize(range(100), 8).map(task).reduceByKey(int.__add__).collectAsMap()
        return sorted(sums), sum(sums.values()), spark.conf.get("spark.mine")

    assert count() == (["algo-1", "algo-2"], 3 * 4950, "set")


def check_remote_spark_without_pyspark():
    with raises(Exception, "Spark needs pyspark"):
        remote(lambda: 1, spark_config=SparkConfig(), **SETTINGS)()


checks.serve(globals())
