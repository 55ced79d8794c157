"""How the server loads, shares out requests, survives its workers, and ends."""

import http.client
import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from support.components import python_of
from support.model_server import ModelServer, write_script
from support.waiting import wait_until

# A request's body is an expression, which the hook evaluates.
SCRIPT = """
    import os, pathlib, time
    from sagemaker_containers.beta.framework import worker

    BASE = pathlib.Path(os.environ["SAGEMAKER_BASE_DIR"])

    def wait_for(name):
        (BASE / f"waiting-for-{name}").touch()
        while not (BASE / name).exists():
            time.sleep(0.01)
        return name

    def parts(last):
        yield "first"
        yield eval(last)

    def model_fn(model_dir):
        exec(os.environ.get("WHILE_LOADING", ""))
        return os.path.basename(model_dir)

    def transform_fn(model, body, content_type, accept):
        result = eval(body)
        return str(result) if isinstance(result, (int, float)) else result
"""


def start(base, **variables):
    """XGBoost's script mode has the quickest imports."""
    write_script(base / "model", SCRIPT)
    return ModelServer(python_of("xgboost"), "xgboost", base, SAGEMAKER_PROGRAM="inference.py", **variables)


def begin(server, expression):
    """Send a request, and return the connection on which its answer will come."""
    connection = server.connect()
    connection.request("POST", "/invocations", expression, {"Content-Type": "text/csv"})
    return connection


def hold(server, name):
    """Keep a worker busy until the file `name` exists."""
    connection = begin(server, f"wait_for({name!r})")
    wait_until((server.base / f"waiting-for-{name}").exists)
    return connection


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start(tmp_path_factory.mktemp("server"), SAGEMAKER_MODEL_SERVER_WORKERS="2") as running:
        yield running.wait_until_ready()


shared = pytest.mark.xdist_group("model-server")


@shared
def test_a_busy_worker_holds_up_no_other_request_and_no_ping(server):
    first = hold(server, "one")
    assert server.invoke("'quick'").body == b"quick"
    second = hold(server, "two")

    assert server.ping() == 200

    for name, connection in (("one", first), ("two", second)):
        (server.base / name).touch()
        assert connection.getresponse().read() == name.encode()


@shared
def test_each_of_many_clients_gets_its_own_answers(server):
    def ask(client):
        connection = server.connect()
        for number in range(50):
            connection.request("POST", "/invocations", f"{client} * 100 + {number}")
            assert int(connection.getresponse().read()) == client * 100 + number

    with ThreadPoolExecutor(16) as clients:
        list(clients.map(ask, range(16)))


@shared
def test_a_dead_worker_fails_its_request_and_is_replaced(server):
    for _ in range(3):
        answer = server.invoke("os.kill(os.getpid(), 9)")

        assert answer.status == 500
        assert b"killed by signal 9" in answer.body
    assert server.invoke("1 + 1").body == b"2"


@shared
def test_a_failing_hook_is_logged_with_its_request(server):
    answer = server.invoke("1 / 0", accept="text/csv")

    assert (answer.status, answer.body) == (500, b"ZeroDivisionError: division by zero")
    entry = server.log.partition(
        "A request failed (Content-Type: application/json, Accept: text/csv, 5 bytes)."
    )[2]
    assert "in transform_fn" in entry


@shared
def test_a_stream_arrives_part_by_part(server):
    response = begin(server, "parts('wait_for(\"last\")')").getresponse()

    assert response.read1() == b"first"
    (server.base / "last").touch()
    assert response.read() == b"last"


@shared
@pytest.mark.parametrize("last", ["1 / 0", "os._exit(1)"])
def test_a_broken_stream_does_not_look_whole(server, last):
    with pytest.raises(http.client.IncompleteRead) as error:
        begin(server, f"parts({last!r})").getresponse().read()

    assert error.value.partial == b"first"


@shared
def test_large_and_chunked_bodies(server):
    chunks = iter([b"body  # ", *[b"x" * 1_000_000] * 8])

    assert server.request("POST", "/invocations", chunks).body == b"body  # " + b"x" * 8_000_000


@shared
def test_a_header_of_the_answer_cannot_add_another(server):
    assert server.invoke("worker.Response('', headers={'A': 'b\\r\\nC: d'})").status == 500
    assert begin(server, "worker.Response('', headers={'A': 'b'})").getresponse().getheader("A") == "b"


@shared
@pytest.mark.parametrize(
    "content",
    [
        b"POST /invoc",
        b"nonsense\r\n\r\n",
        b"POST /invocations HTTP/1.1\r\nContent-Length: 9\r\n\r\n1",
        b"POST /invocations HTTP/1.1\r\nContent-Length: -1\r\n\r\n1",
        b"POST /invocations HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
    ],
)
def test_a_malformed_request_gets_no_prediction(server, content):
    with server.connect().sock as connection, suppress(ConnectionResetError):
        connection.sendall(content)
        connection.shutdown(socket.SHUT_WR)

        assert not connection.recv(100).startswith(b"HTTP/1.1 200")
    assert server.invoke("1").status == 200


@shared
def test_other_paths_are_not_found(server):
    assert [server.request("GET", path).status for path in ("/execution-parameters", "/models", "/")] == [
        404
    ] * 3


def test_a_hung_worker_is_replaced_and_its_place_logged(tmp_path):
    with start(tmp_path, SAGEMAKER_MODEL_SERVER_TIMEOUT="2") as server:
        answer = server.wait_until_ready().invoke("wait_for('never')")

        assert answer.status == 500
        assert b"gave no answer in 2 s" in answer.body
        assert "in wait_for" in server.log
        assert server.invoke("1").body == b"1"


def test_ping_waits_for_the_model_and_sigterm_for_the_requests(tmp_path):
    with start(tmp_path, WHILE_LOADING="wait_for('loaded')", SAGEMAKER_MODEL_SERVER_WORKERS="1") as server:
        assert wait_until(server.ping) == 503
        (tmp_path / "loaded").touch()
        running = hold(server.wait_until_ready(), "done")
        queued = begin(server, "'queued'")

        os.killpg(server.process.pid, signal.SIGTERM)
        wait_until(lambda: server.ping() is None)
        (tmp_path / "done").touch()

        assert [each.getresponse().read() for each in (running, queued)] == [b"done", b"queued"]
        assert server.process.wait() == 0


@pytest.mark.parametrize(
    ("statement", "ending"),
    [("open('weights')", "No such file or directory: 'weights'"), ("os._exit(3)", "exited with code 3.")],
)
def test_a_failure_to_load_ends_the_server(tmp_path, statement, ending):
    with start(tmp_path, WHILE_LOADING=statement, SAGEMAKER_MODEL_SERVER_WORKERS="3") as server:
        assert server.process.wait() == 1
        assert server.log.count("could not be loaded") == 1
        assert server.log.strip().endswith(ending)


def test_workers_that_keep_dying_by_themselves_end_the_server(tmp_path):
    with start(tmp_path, WHILE_LOADING="import signal; signal.setitimer(signal.ITIMER_REAL, 0.2)") as server:
        assert server.process.wait() == 1
        assert "killed by signal 14" in server.log


def test_models_are_loaded_and_unloaded_each_with_its_own_code(tmp_path):
    for name in ("a", "b"):
        write_script(tmp_path / name, SCRIPT.replace("os.path.basename(model_dir)", f"'code of {name}'"))
    write_script(tmp_path / "broken", "raise KeyError('oops')")
    write_script(tmp_path / "large", "raise MemoryError")
    with start(tmp_path, SAGEMAKER_MULTI_MODEL="true") as server:
        server.wait_until_ready()
        loads = [
            server.load(f"x/{name}", tmp_path / name) for name in ("a", "b", "a", "broken", "large", "absent")
        ]

        assert [answer.status for answer in loads] == [200, 200, 409, 500, 507, 404]
        assert b"KeyError: 'oops'" in loads[3].body
        assert server.invoke("model", path="/models/x%2Fa/invoke").body == b"code of a"
        assert server.invoke("model", path="/models/x%2Fb/invoke").body == b"code of b"

        pid = int(server.invoke("os.getpid()", path="/models/x%2Fa/invoke").body)
        assert server.request("DELETE", "/models/x%2Fa").status == 200

        assert not os.path.exists(f"/proc/{pid}")
        assert server.invoke("model", path="/models/x%2Fa/invoke").status == 404
        listed = json.loads(server.request("GET", "/models").body)
        assert listed == {"models": [{"modelName": "x/b", "modelUrl": str(tmp_path / "b")}]}
