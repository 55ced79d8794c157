"""A real agent that runs a replica's plan."""

import http.client
import json
import socket
import sys
from contextlib import closing

import pytest

from support.agent import Agent, s3
from support.components import python_of
from support.models import OWN_IMAGE, OWN_VARIABLES, SKLEARN_IMAGE, own_server_archive
from support.shed import archive, unique
from support.waiting import wait_until
from trainshed.model.inference.models import Model
from trainshed.model.inference.replicas import replica_spec
from trainshed.model.inference.servers import ModelContainer, ModelData
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.events import AgentOrder, HostEnded, ServerReady, ServerUnhealthy
from trainshed.model.plans.plan import ServiceAccess
from trainshed.model.plans.planning import plan_host
from trainshed.model.resources import OWNER
from trainshed.model.settings.config import Config, ImageMapping

SCRIPT = """
    def model_fn(model_dir):
        return open(f"{model_dir}/weights").read()

    def transform_fn(model, body, content_type, accept):
        return f"{model} {body}", "text/plain"
"""


@pytest.fixture
def start(shed):
    """Starts the agent of a replica that has these containers."""
    started = []

    def start_replica(*containers, remote=False, startup_timeout_s=None, **settings):
        model = Model(name="m", region="us-east-1", containers=containers, created_at=0, modified_at=0)
        spec = replica_spec(
            model,
            name=unique(),
            instance_type="local",
            submitter=OWNER,
            log_group="group",
            log_stream="stream",
            startup_timeout_s=startup_timeout_s,
        )
        images = [ImageMapping(pattern=OWN_IMAGE, interpreter=sys.executable)]
        if any(container.image == SKLEARN_IMAGE for container in containers):
            images.append(ImageMapping(pattern=SKLEARN_IMAGE, interpreter=python_of("sdk-v2")))
        key = shed.connection
        plan = plan_host(
            spec,
            "algo-1",
            job_id=spec.name,
            attempt=1,
            gpus=(),
            access=ServiceAccess(shed.endpoint, key.access_key_id, key.secret, is_remote=remote),
            config=Config(container_engine="no-engine", images=tuple(images), **settings),
            service_variables={},
        )
        started.append(Agent(shed, plan))
        return started[-1]

    yield start_replica
    for agent in started:
        if not agent.events(HostEnded):
            agent.order(AgentOrder.STOP)
        agent.wait()


def stored(shed, content):
    key = f"{unique()}/model.tar.gz"
    shed.put(key, content)
    return ModelData(s3(key))


def own(shed, code="", hostname="primary"):
    data = stored(shed, own_server_archive(code))
    return ModelContainer(hostname=hostname, image=OWN_IMAGE, variables=OWN_VARIABLES, data=data)


def scripted(shed, data, **fields):
    code = shed.put(f"{unique()}/sourcedir.tar.gz", archive({"serve.py": SCRIPT}))
    variables = {"SAGEMAKER_PROGRAM": "serve.py", "SAGEMAKER_SUBMIT_DIRECTORY": code}
    return ModelContainer(image=SKLEARN_IMAGE, variables=variables, data=data, **fields)


def ready(agent):
    wait_until(lambda: agent.events(ServerReady) or agent.events(HostEnded))
    assert agent.events(ServerReady), (agent.events(HostEnded), agent.log)
    return agent.events(ServerReady)[-1]


def ending(agent):
    wait_until(lambda: agent.events(HostEnded))
    return agent.events(HostEnded)[0].ending


def post(address, body, path="/invocations", headers=None):
    with closing(http.client.HTTPConnection(address.host or "replica", address.port)) as connection:
        if address.socket_path:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(address.socket_path)
        shown = address.headers if headers is None else headers
        connection.request("POST", path, body, {"Content-Type": "text/csv", **shown})
        response = connection.getresponse()
        return response.status, response.read().decode()


@pytest.mark.parametrize("isolation", ["sandbox", "process"])
def test_a_script_answers_on_a_unix_socket_until_it_is_stopped(shed, start, isolation):
    agent = start(scripted(shed, stored(shed, archive({"weights": "7"}))), isolation=isolation)

    (address,) = ready(agent).addresses

    assert post(address, "1,2") == (200, "7 1,2")
    agent.order(AgentOrder.STOP)
    assert ending(agent).kind is EndingKind.STOPPED


def test_containers_that_want_one_port_each_get_their_own_network_and_model(shed, start):
    code = "def answer(body, headers): return b'%s' + os.environ['SAGEMAKER_BIND_TO_PORT'].encode()"

    agent = start(own(shed, code % "a", "first"), own(shed, code % "b", "second"))

    assert [post(address, "") for address in ready(agent).addresses] == [(200, "a8080"), (200, "b8080")]


def test_on_a_node_only_a_request_with_the_secret_gets_through(shed, start):
    (address,) = ready(start(own(shed), remote=True)).addresses

    assert post(address, "hello") == (200, "hello")
    assert post(address, "hello", headers={})[0] == 403
    assert post(address, "hello", headers=dict.fromkeys(address.headers, "0" * 64))[0] == 403


def test_a_server_that_stops_passing_pings_is_reported_and_then_fails(shed, start):
    code = """
        failures = []
        def ping(): return failures.pop() if failures else 200
        def answer(body, headers):
            failures.extend([500] * int(body))
            return b""
    """
    agent = start(own(shed, code), replica_timeout_s=1.5)
    (address,) = ready(agent).addresses

    post(address, "3")
    wait_until(lambda: len(agent.events(ServerReady)) == 2)
    assert len(agent.events(ServerUnhealthy)) == 1
    post(address, "1000")

    assert "answered /ping with 500. It has not passed the ping health check" in ending(agent).message


def test_a_server_that_never_listens_fails_at_the_startup_timeout(shed, start):
    agent = start(own(shed, "time.sleep(600)"), startup_timeout_s=1)

    assert (
        "did not pass the ping health check in 1 s: at the end it was not listening" in ending(agent).message
    )


def test_a_server_that_exits_with_0_has_failed(shed, start):
    ended = ending(start(own(shed, "sys.exit()")))

    assert (ended.kind, ended.exit_code) == (EndingKind.SCRIPT_FAILED, 0)


def test_a_multi_model_container_is_given_archives_on_request(shed, start):
    prefix = unique()
    agent = start(scripted(shed, ModelData(s3(f"{prefix}/")), multi_model=True))
    servers = ready(agent)
    (address,) = servers.addresses
    shed.put(f"{prefix}/a/one.tar.gz", archive({"weights": "1"}))
    shed.put(f"{prefix}/broken.tar.gz", "no archive")

    status, loading = post(servers.model_store, "a/one.tar.gz", "/fetch")

    assert status == 200
    assert post(address, loading, "/models")[0] == 200
    assert post(address, "x", f"/models/{json.loads(loading)['model_name']}/invoke") == (200, "1 x")
    refused = [post(servers.model_store, name, "/fetch")[0] for name in ("a/one", "broken.tar.gz", "../x")]
    assert refused == [404, 400, 400]
    assert post(servers.model_store, "a/one.tar.gz", "/remove")[0] == 200
    assert not list((agent.workspace.of_container(1).ml / "models").iterdir())
