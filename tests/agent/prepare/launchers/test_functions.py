"""trainshed.remote under torchrun, mpirun and Spark."""

import pytest

import trainshed
from support.components import program, python_like_ours
from support.shed import BUCKET
from trainshed.client.errors import RemoteFunctionError


@pytest.fixture
def remote(shed, monkeypatch, tmp_path):
    monkeypatch.setenv("TRAINSHED_HOME", str(shed.home))
    monkeypatch.chdir(tmp_path)

    def remote(image_uri="sdk-v2", instance_count=2, **settings):
        python_like_ours(image_uri)
        if settings.get("use_mpirun"):
            program("mpirun")
        return trainshed.remote(image_uri=image_uri, instance_count=instance_count, **settings)

    return remote


def test_torchrun_gives_the_value_of_rank_0(remote):
    @remote(use_torchrun=True, nproc_per_node=1)
    def hosts():
        import socket

        import torch.distributed as dist

        dist.init_process_group("gloo")
        names = [None, None]
        dist.all_gather_object(names, socket.gethostname())
        return names if dist.get_rank() == 0 else socket.socket()  # Only rank 0's must be fit to pickle.

    assert hosts() == ["algo-1", "algo-2"]


def test_under_torchrun_another_ranks_exception_wins_over_the_lost_peer(remote):
    @remote(use_torchrun=True, nproc_per_node=1)
    def train():
        import time

        import torch.distributed as dist

        dist.init_process_group("gloo")
        dist.barrier()
        if dist.get_rank():
            dist.destroy_process_group()
            time.sleep(0.2)  # So rank 0 fails first.
            raise KeyError("label")
        dist.barrier()

    with pytest.raises(KeyError, match="label"):
        train()


def test_mpirun_starts_nproc_per_node_ranks_on_each_host(remote, capsys):
    @remote(use_mpirun=True, nproc_per_node=2)
    def hosts():
        import socket

        from mpi4py import MPI

        print("rank", MPI.COMM_WORLD.rank)
        return MPI.COMM_WORLD.gather(socket.gethostname())

    assert hosts() == ["algo-1", "algo-1", "algo-2", "algo-2"]
    assert capsys.readouterr().out.count("rank") == 4


@pytest.mark.parametrize("loose", [False, True])
def test_under_mpirun_another_ranks_exception_wins_over_the_value(remote, loose):
    @remote(use_mpirun=True, nproc_per_node=1, disable_output_compression=loose)
    def train():
        from mpi4py import MPI

        if MPI.COMM_WORLD.rank:
            raise KeyError("label")
        return "fine"

    with pytest.raises(KeyError, match="label") as caught:
        train()
    assert not hasattr(caught.value, "add_note") or "on rank 1" in caught.value.__notes__[0]


def test_a_rank_that_crashes_fails_the_call(remote):
    @remote(use_mpirun=True, nproc_per_node=2, instance_count=1)
    def train():
        import os
        import time

        while os.environ["RANK"] == "1":
            if os.path.exists("/opt/ml/output/data/.function-outcome"):
                os._exit(3)
            time.sleep(0.02)
        return "fine"

    with pytest.raises(RemoteFunctionError, match="failed"):
        train()


@pytest.mark.full
def test_spark_runs_tasks_on_all_hosts_with_its_files_and_configuration(remote, shed, tmp_path):
    program("java")
    (tmp_path / "helper.py").write_text("FACTOR = 3")
    config = {
        "submit_py_files": ["helper.py"],
        "submit_files": [shed.put("spark/word.txt", "shared")],
        "spark_event_logs_uri": f"s3://{BUCKET}/events",
        "configuration": [
            {"Classification": "spark-defaults", "Properties": {"spark.mine": "a=b\\c d"}},
            {
                "Classification": "spark-env",
                "Properties": {},
                "Configurations": [{"Classification": "export", "Properties": {"WORD": "set"}}],
            },
            {"Classification": "yarn-site", "Properties": {}},
        ],
    }

    @remote("heavy", spark_config=config, job_name_prefix="sparky")
    def count():
        from pyspark.sql import SparkSession

        def task(number):
            import os
            import pathlib
            import socket

            import helper
            from pyspark import SparkFiles

            word = pathlib.Path(SparkFiles.get("word.txt")).read_text()
            return (socket.gethostname(), word, os.environ["WORD"]), number * helper.FACTOR

        spark = SparkSession.builder.getOrCreate()
        sums = spark.sparkContext.parallelize(range(100), 8).map(task).reduceByKey(int.__add__).collectAsMap()
        return sums, spark.conf.get("spark.mine")

    sums, mine = count()

    assert sorted(sums) == [("algo-1", "shared", "set"), ("algo-2", "shared", "set")]
    assert (sum(sums.values()), mine) == (3 * 4950, "a=b\\c d")
    assert shed.keys("events/")
    jobs = shed.client("sagemaker").list_training_jobs(NameContains="sparky")["TrainingJobSummaries"]
    assert "yarn-site had no effect" in shed.log(jobs[0]["TrainingJobName"])


@pytest.mark.full
def test_under_spark_on_one_host_an_exception_reaches_the_caller(remote):
    @remote("heavy", 1, spark_config={})
    def count():
        from pyspark.sql import SparkSession

        raise KeyError(SparkSession.builder.getOrCreate().range(5).count())

    with pytest.raises(KeyError, match="5"):
        count()


def test_spark_without_pyspark_names_the_cure(remote):
    with pytest.raises(RemoteFunctionError, match=r"needs pyspark. Install trainshed\[spark\]"):
        remote(instance_count=1, spark_config={})(lambda: 1)()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"use_torchrun": True, "nproc_per_node": 0}, "whole number above 0"),
        ({"spark_config": "big"}, "must be the SDK's SparkConfig"),
        ({"spark_config": {"jars": []}}, "has no 'jars'"),
        ({"spark_config": {"submit_jars": "a.jar"}}, "must be a list"),
        ({"spark_config": {"submit_jars": ["a.jar"]}}, "is not a file"),
        ({"spark_config": {"submit_files": ["s3://a/x", "s3://b/x"]}}, "different names"),
        ({"spark_config": {"configuration": {"spark.x": 1}}}, "Classification"),
        ({"spark_config": {"spark_event_logs_uri": "/tmp"}}, "must start with s3://"),
    ],
)
def test_mistakes_are_named_before_a_job_starts(remote, settings, expected):
    with pytest.raises((TypeError, ValueError), match=expected):
        remote(**settings)(lambda: 1)()
