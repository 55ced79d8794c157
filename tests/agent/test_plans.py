"""The agent does what a plan says, and needs no training job for it."""

import gzip
import hashlib
import json
import textwrap

import pytest
from msgspec.structs import replace

from support.agent import Agent, bare_plan, bash, s3
from support.components import program, python_of
from support.machines.containers import rootless_podman
from support.shed import BUCKET, archive, unique
from support.waiting import wait_until
from support.wheels import make_venv, make_wheel, offline_variables, snapshot
from trainshed.model.data.locations import LocalLocation
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.events import AgentOrder
from trainshed.model.jobs.spec import Channel, InputMode
from trainshed.model.plans.plan import Entrypoint, FileOutput, Input, PhaseMessages, PlannedRequirements
from trainshed.model.settings.config import Config

IN, OUT = "/opt/ml/work/in", "/opt/ml/work/out"
SAVES_ON_SIGTERM = f"""
import signal, sys, time
def save(*_):
    time.sleep(0.2)
    open("{OUT}/saved", "w").write("late")
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
print("ready")
time.sleep(100)
"""


@pytest.fixture
def prefix():
    return unique()


def given(path, source, *, is_code=False, shard=0, shard_count=1, **fields):
    channel = Channel(name=unique(), source=source, **fields)
    return Input(channel=channel, path=path, is_code=is_code, shard=shard, shard_count=shard_count)


def output(prefix, path=OUT, **fields):
    return FileOutput(name="result", path=path, location=s3(f"{prefix}/out"), **fields)


def stored(shed, prefix):
    return {key: shed.get(prefix + key).decode() for key in shed.keys(prefix)}


def succeed(shed, plan, **options):
    agent = Agent(shed, plan, **options)
    ending = agent.wait()
    assert ending.kind is EndingKind.SUCCEEDED, f"{ending}\n{agent.log}"
    return agent


def nested_job(shed, prefix, **fields):
    """Data with code and more data inside it, and an output inside that. The script changes all of them."""
    shed.put(f"{prefix}/data/a.txt", "a")
    shed.put(f"{prefix}/more/b.txt", "b")
    shed.put(f"{prefix}/last/c.txt", "c")
    script = """
        cd "$1"
        cat a.txt more/b.txt last/c.txt ../config.json > last/out/all.txt
        mkdir last/out/deep && echo "$2" > last/out/deep/argument
        ln -s "$1/a.txt" last/out/link
        for file in a.txt more/b.txt last/c.txt code/new; do echo changed >> $file; done
        env | grep -E '^(SM_|TRAINING_)' || test -d ../empty
    """
    shed.put(f"{prefix}/source/run.sh", textwrap.dedent(script))
    return bare_plan(
        shed,
        Entrypoint(("/bin/sh", "-e", f"{IN}/code/run.sh", IN, "two words"), True, relocatable=True),
        files={"/opt/ml/work/config.json": "{}"},
        folders=("/opt/ml/work/empty",),
        inputs=(
            given(f"{IN}/code", s3(f"{prefix}/source/run.sh"), is_code=True),
            given(f"{IN}/more", s3(f"{prefix}/more")),
            given(f"{IN}/last", s3(f"{prefix}/last")),
            given(IN, s3(f"{prefix}/data")),
        ),
        outputs=(output(prefix, f"{IN}/last/out"),),
        phase_messages=PhaseMessages(downloading="in", running="on", uploading="out"),
        **fields,
    )


def check_nested_job(shed, prefix, agent):
    assert stored(shed, f"{prefix}/out/") == {"all.txt": "abc{}", "deep/argument": "two words\n"}
    assert [shed.get(f"{prefix}/{key}") for key in ("data/a.txt", "more/b.txt")] == [b"a", b"b"]
    assert agent.phase_messages == ["in", "on", "out"]
    assert "SM_" not in agent.log
    assert "TRAINING_" not in agent.log


@pytest.mark.parametrize("where", ["sandbox", "process", "node"])
def test_inputs_nest_and_are_writable_and_outputs_go_file_by_file(shed, prefix, where):
    config = Config(isolation="process" if where == "process" else "sandbox")

    agent = succeed(shed, nested_job(shed, prefix, config=config, remote=where == "node"))

    check_nested_job(shed, prefix, agent)


@pytest.mark.full
def test_the_same_holds_in_a_container_with_dockers_rules(prefix):
    with rootless_podman() as podman:
        shed, config = podman.shed, Config(container_engine="podman")
        image = podman.build("rules", {}, 'ENTRYPOINT ["echo", "entry"]', 'CMD ["default"]')
        options = {"python": podman.python, "env": podman.env, **podman.as_user}

        check_nested_job(
            shed, prefix, succeed(shed, nested_job(shed, prefix, config=config, image=image), **options)
        )
        for argv, expected in (((), "entry default\n"), (("given",), "entry given\n")):
            plan = bare_plan(shed, Entrypoint(argv), config=config, image=image)
            assert succeed(shed, plan, **options).log.endswith(expected)


def test_inputs_that_meet_in_one_folder_hide_nothing_of_each_other(shed, prefix, tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "a").write_text("a")
    shed.put(f"{prefix}/b/b", "b")
    shed.put(f"{prefix}/c/c", "c")
    inputs = (
        given(IN, LocalLocation(str(tmp_path))),
        given(f"{IN}/inner", s3(f"{prefix}/b")),
        given(f"{IN}/inner", s3(f"{prefix}/c")),
    )
    command = bash(f"cd {IN}/inner; cat a b c > d; echo changed > a")

    succeed(shed, bare_plan(shed, command, inputs=inputs, outputs=(output(prefix, "/opt/ml/work"),)))

    assert stored(shed, f"{prefix}/out/")["in/inner/d"] == "abc"
    assert [(path.name, path.read_text()) for path in (tmp_path / "inner").iterdir()] == [("a", "a")]


def test_manifests_shards_and_pipes_work_at_any_path(shed, prefix):
    for name in "abcd":
        shed.put(f"{prefix}/data/{name}", name)
    shed.put(f"{prefix}/packed", gzip.compress(b"piped"))
    shed.put(f"{prefix}/manifest", json.dumps([{"prefix": f"s3://{BUCKET}/{prefix}/data/"}, "c"]))
    inputs = (
        given(IN, s3(f"{prefix}/data"), sharded=True, shard=1, shard_count=2),
        given(f"{IN}/listed", s3(f"{prefix}/manifest"), manifest="plain"),
        given(f"{IN}/pipes/stream", s3(f"{prefix}/packed"), mode=InputMode.PIPE, gzip=True),
    )

    agent = succeed(shed, bare_plan(shed, bash(f"cd {IN}; cat ? listed/* pipes/stream_0"), inputs=inputs))

    assert agent.log.endswith("bdcpiped\n")


def test_a_continuous_output_is_uploaded_at_once_and_nothing_is_deleted(shed, prefix):
    script = f"cd {OUT}; echo 1 > early; echo 2 > ../late/file; trap 'rm early; exit' TERM; sleep 100 & wait"
    late = replace(output(prefix, "/opt/ml/work/late"), location=s3(f"{prefix}/late"))
    agent = Agent(
        shed, bare_plan(shed, bash(script), outputs=(output(prefix, continuous=True), late), remote=True)
    )

    wait_until(lambda: stored(shed, f"{prefix}/out/") == {"early": "1\n"})
    assert not shed.keys(f"{prefix}/late/")
    agent.order(AgentOrder.STOP)

    assert agent.wait().kind is EndingKind.STOPPED
    assert shed.keys(f"{prefix}/") == ["late/file", "out/early"]


@pytest.mark.parametrize(("code", "folder"), [(0, "out"), (3, "failed")])
def test_the_ending_chooses_the_location_and_brings_the_message(shed, prefix, code, folder):
    script = f"printf abc > {OUT}/a; chmod 0 {OUT}/a; printf 'x%.0s' {{1..2000}} > /opt/ml/notes/message; exit {code}"
    planned = output(prefix, failure_location=s3(f"{prefix}/failed"), listing=s3(f"{prefix}/listing"))

    ending = Agent(
        shed, bare_plan(shed, bash(script), outputs=(planned,), message_file="/opt/ml/notes/message")
    ).wait()

    assert (ending.exit_code, ending.exit_message) == (code, "x" * 1024)
    assert set(shed.keys(f"{prefix}/")) == {f"{folder}/a", "listing"}
    assert json.loads(shed.get(f"{prefix}/listing")) == {
        "name": "a",
        "size": 3,
        "etag": hashlib.md5(b"abc").hexdigest(),
        "folder": f"s3://{BUCKET}/{prefix}/{folder}",
    }


@pytest.mark.parametrize(
    ("required", "kind"), [(True, EndingKind.UPLOAD_FAILED), (False, EndingKind.SUCCEEDED)]
)
def test_a_file_that_cannot_be_uploaded_fails_only_a_required_output(shed, prefix, required, kind):
    command = bash(f"cd {OUT}; touch fine $'\\xff'")
    agent = Agent(shed, bare_plan(shed, command, outputs=(output(prefix, required=required),)))

    ending = agent.wait()

    assert ending.kind is kind
    assert "not UTF-8" in ending.message + agent.log
    assert shed.keys(f"{prefix}/out/") == ["fine"]


def test_sigterm_reaches_a_script_under_a_bash_that_does_not_exec(shed, prefix):
    files = {"/opt/ml/work/script.py": SAVES_ON_SIGTERM}
    planned = output(prefix, failure_location=s3(f"{prefix}/stopped"))
    agent = Agent(
        shed, bare_plan(shed, bash("python3 /opt/ml/work/script.py; true"), files=files, outputs=(planned,))
    )
    agent.wait_for_log("ready")

    agent.order(AgentOrder.STOP)

    assert agent.wait().kind is EndingKind.STOPPED
    assert stored(shed, f"{prefix}/") == {"stopped/saved": "late"}


@pytest.mark.parametrize(("isolation", "packed"), [("sandbox", True), ("process", False)])
def test_named_requirements_come_from_a_layer_and_pip_changes_no_shared_environment(
    shed, prefix, tmp_path, isolation, packed
):
    name = prefix.replace("-", "_")
    make_wheel(tmp_path, name)
    python = make_venv(tmp_path / "venv", make_wheel(tmp_path, "mine"))
    before = snapshot(tmp_path / "venv")
    if packed:
        shed.put(f"{prefix}/code.tar.gz", archive({"requirements.txt": name}))
    else:
        shed.put(f"{prefix}/requirements.txt", name)
    script = f"""
        cd "$0"; [ ! -f code.tar.gz ] || tar -xzf code.tar.gz
        pip uninstall --yes typing mine
        python -m pip install -r requirements.txt
        python3 -c 'import {name}'
    """
    requirements = PlannedRequirements(folder=IN, archive=f"{IN}/code.tar.gz" if packed else None)
    logs = []
    for _ in range(2):
        plan = bare_plan(
            shed,
            Entrypoint(("bash", "-ec", script, IN), True, requirements=requirements, relocatable=True),
            inputs=(given(IN, s3(prefix), is_code=True),),
            passed_variables=offline_variables(tmp_path),
            python=python,
            config=Config(isolation=isolation),
        )
        logs.append(succeed(shed, plan).log)

    assert ["into a layer" in log for log in logs] == [True, False]
    assert "pip need not run" in logs[1]
    assert snapshot(tmp_path / "venv") == before


@pytest.mark.full
def test_smspark_submit_is_on_the_path_when_the_plan_asks(shed, prefix):
    program("java")
    script = """
import helper, pyspark
context = pyspark.SparkContext()
print("sum", context.parallelize([1, 2]).map(helper.double).sum(), context.getConf().get("spark.given"))
"""
    settings = {"Classification": "spark-defaults", "Properties": {"spark.given": "yes"}}
    files = {
        f"{IN}/app.py": script,
        f"{IN}/py-files/helper.py": "def double(n): return 2 * n",
        f"{IN}/conf.json": json.dumps(settings),
    }
    argv = (
        "smspark-submit",
        "--py-files",
        f"{IN}/py-files",
        "--local-spark-event-logs-dir",
        OUT,
        f"{IN}/app.py",
    )
    command = Entrypoint(argv, True, spark_configuration=f"{IN}/conf.json")

    agent = succeed(
        shed, bare_plan(shed, command, python=python_of("heavy"), files=files, outputs=(output(prefix),))
    )

    assert "sum 6 yes" in agent.log
    assert shed.keys(f"{prefix}/out/")
