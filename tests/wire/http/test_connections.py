"""Clients that are slow, silent or too many, against an endpoint whose limits are scaled down."""

import os
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, suppress

import psutil
import pytest

from support.endpoint import running_endpoint
from support.s3 import MIB, new_bucket, read, send, send_head, signed_headers
from support.shed import NO_ENGINE, TRAINSHED, Shed
from support.waiting import wait_until
from trainshed.model.settings.listening import Listening
from trainshed.service.process.tls import load_tls
from trainshed.system.home import Home
from trainshed.wire.http import body, connections

HEALTH = b"GET /_trainshed/health HTTP/1.1\r\nHost: a\r\n\r\n"
UNFINISHED = HEALTH.removesuffix(b"\r\n")
LARGE_HEAD = UNFINISHED + (b"A: " + b"b" * 30_000 + b"\r\n") * 10


@pytest.fixture
def held():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def start(tmp_path, monkeypatch, held):
    def start(**limits):
        for name, value in {"SWEEP_EVERY_S": 0.02, "HEAD_TIMEOUT_S": 1000, **limits}.items():
            monkeypatch.setattr(connections, name, value)
        return held(running_endpoint(tmp_path))

    return start


def connect(server, sent=b"", port=None):
    connection = socket.create_connection(("127.0.0.1", port or int(server.endpoint.rpartition(":")[2])), 20)
    connection.sendall(sent)
    return connection


def until_closed(connection):
    received = b""
    with suppress(ConnectionError):
        while data := connection.recv(MIB):
            received += data
    return received


def ask_health(connection):
    connection.sendall(HEALTH)
    answer = b""
    while not answer.endswith(b"}") and (data := connection.recv(4096)):
        answer += data
    return answer.split(b" ")[1]


def is_healthy(server):
    with suppress(OSError):
        return send("GET", f"{server.endpoint}/_trainshed/health").status == 200


def accepted_sockets(port):
    """Return the server's ends of the connections to a port. The server runs in this process."""
    return [each for each in psutil.Process().net_connections() if each.raddr and each.laddr.port == port]


def open_inodes():
    """Return those of this process's files and sockets, also of a socket whose connection has ended."""
    inodes = set()
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            inodes.add(os.fstat(int(descriptor)).st_ino)
    return inodes


def let_connections_settle(server):
    """Return after two sweeps, when a waiting connection may be dropped. A large head lasts just that long."""
    with connect(server, LARGE_HEAD) as connection:
        assert b"<Code>RequestHeaderSectionTooLarge<" in until_closed(connection)


def start_upload(server, bucket, size=10):
    """Returns once the request is in its handler."""
    target = f"/{bucket}/key"
    headers = signed_headers(server, "PUT", target, payload="UNSIGNED-PAYLOAD")
    extra = {"Content-Length": str(size), "Expect": "100-continue"}
    connection = send_head(server, "PUT", target, headers | extra)
    assert b"100 Continue" in connection.recv(4096)
    return connection


def trickle(connection, piece):
    def keep_sending():
        with suppress(OSError):
            for _ in range(120):
                connection.sendall(piece)
                threading.Event().wait(0.05)

    threading.Thread(target=keep_sending, daemon=True).start()


def test_a_head_must_end_in_time_but_an_idle_or_busy_connection_may_wait(start, held):
    server = start(HEAD_TIMEOUT_S=0.5)
    idle, used = held(connect(server)), held(connect(server))
    assert ask_health(idle) == ask_health(used) == b"200"
    busy = held(start_upload(server, new_bucket(server.client("s3"))))
    silent, slow = held(connect(server)), held(connect(server, UNFINISHED))
    used.sendall(UNFINISHED)
    trickle(slow, b"A: b\r\n")

    assert until_closed(silent) == b""
    assert b"headers did not arrive within" in until_closed(slow)
    assert b"<Code>RequestTimeout<" in until_closed(used)
    assert ask_health(idle) == b"200"
    busy.sendall(b"0123456789")
    assert b"200 OK" in busy.recv(4096)


def test_a_large_head_is_not_waited_for(start, held):
    connection = held(connect(start(), LARGE_HEAD))

    assert b"<Code>RequestHeaderSectionTooLarge<" in until_closed(connection)


def test_a_refused_body_is_not_taken_for_a_large_head(start, held):
    server = start(HEAD_TIMEOUT_S=0.5)
    refused = held(connect(server, b"PUT /a/b HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % MIB))
    assert b"403 Forbidden" in refused.recv(4096)
    refused.sendall(bytes(MIB))

    until_closed(held(connect(server)))

    assert ask_health(refused) == b"200"


@pytest.mark.parametrize(
    "head",
    [
        UNFINISHED + b"A: " + b"b" * 40_000 + b"\r\n\r\n",
        UNFINISHED + b"".join(b"A%d: b\r\n" % number for number in range(200)) + b"\r\n",
        b"GET /?X-Amz-Signature=\x01 HTTP/1.1\r\n\r\n",
    ],
    ids=["long", "many", "garbled"],
)
def test_a_malformed_head_is_refused_and_not_logged(start, held, caplog, head):
    assert b" 400 " in until_closed(held(connect(start(), head)))
    assert caplog.text == ""


def test_a_trickled_body_is_refused(start, held, monkeypatch):
    monkeypatch.setattr(body, "IDLE_TIMEOUT_S", 0.5)
    server = start()
    connection = held(start_upload(server, new_bucket(server.client("s3")), size=100))
    trickle(connection, b"x")

    assert b"under 1024 bytes a second" in connection.recv(4096)


def test_a_sign_in_that_stalls_is_refused(shed, held):
    head = "POST /_trainshed/console/api/session HTTP/1.1\r\nHost: localhost\r\nOrigin: http://localhost\r\n"
    connection = held(connect(shed, f"{head}Content-Length: 32\r\n\r\n".encode()))

    assert b"The ticket did not arrive within" in connection.recv(4096)


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])
def test_a_reader_that_never_reads_is_dropped(start, held, caplog, tmp_path, secure):
    server = start(READER_TIMEOUT_S=0.5)
    s3 = server.client("s3")
    bucket = new_bucket(s3)
    s3.put_object(Bucket=bucket, Key="key", Body=bytes(24 * MIB))
    headers = {**signed_headers(server, "GET", f"/{bucket}/key"), "Host": server.endpoint.split("//")[1]}
    if secure:
        port, trust = listen_with_tls(server, tmp_path)
        connection = held(trust.wrap_socket(connect(server, port=port), server_hostname="127.0.0.1"))
    else:
        connection = held(connect(server))
    lines = [f"GET /{bucket}/key HTTP/1.1", *map(": ".join, headers.items()), "", ""]
    (accepted,) = wait_until(
        lambda: [
            each
            for each in accepted_sockets(connection.getpeername()[1])
            if each.raddr == connection.getsockname()
        ]
    )
    socket_inode = os.fstat(accepted.fd).st_ino
    connection.sendall("\r\n".join(lines).encode())
    assert b"200 OK" in connection.recv(100)

    (file,) = map(str, server.files())
    s3.close()
    wait_until(lambda: file not in [each.path for each in psutil.Process().open_files()])
    wait_until(lambda: socket_inode not in open_inodes())

    assert read(s3, bucket, "key") == bytes(24 * MIB)
    assert caplog.text == ""


def listen_with_tls(server, folder):
    tls = load_tls(Home(folder), Listening(host="127.0.0.1"))
    listener = socket.create_server(("127.0.0.1", 0))

    async def listen():
        await connections.LimitedSite(server.runner, listener, tls.context).start()

    server.run(listen())
    return listener.getsockname()[1], ssl.create_default_context(cadata=tls.ca)


def test_stalled_and_broken_handshakes_give_their_places_back(start, held, tmp_path, caplog):
    server = start(HEAD_TIMEOUT_S=0.5, MAX_CONNECTIONS=3)
    port, trust = listen_with_tls(server, tmp_path)

    for _ in range(2):
        stalled = [held(connect(server, sent, port)) for sent in (b"", b"\x16\x03\x01\x02\x00", HEALTH)]
        assert not any(b"HTTP" in until_closed(each) for each in stalled)

    assert (
        ask_health(held(trust.wrap_socket(connect(server, port=port), server_hostname="127.0.0.1"))) == b"200"
    )
    assert caplog.text == ""


def test_silent_connections_make_way_before_used_ones(start, held):
    server = start(MAX_CONNECTIONS=4)
    used = held(connect(server))
    assert ask_health(used) == b"200"
    let_connections_settle(server)
    for _ in range(2):
        held(connect(server))
    let_connections_settle(server)
    held(connect(server))

    assert is_healthy(server)
    assert ask_health(used) == b"200"


def test_one_connection_too_many_is_told_so_and_harms_none_in_use(start, held):
    server = start(MAX_CONNECTIONS=3)
    s3 = server.client("s3")
    bucket = new_bucket(s3)
    s3.close()
    uploads = [held(start_upload(server, bucket)) for _ in range(2)]
    wait_until(lambda: is_healthy(server))
    wait_until(lambda: len(accepted_sockets(uploads[0].getpeername()[1])) == 2)
    uploads.append(held(start_upload(server, bucket)))

    answer = until_closed(held(connect(server)))

    assert answer.startswith(b"HTTP/1.1 503")
    assert b"has 3 connections in use" in answer
    for upload in uploads:
        upload.sendall(b"0123456789")
        assert b"200 OK" in upload.recv(4096)


def test_a_service_with_few_descriptors_runs_a_job_beside_more_connections(tmp_path, held):
    home = tmp_path / "home"
    home.mkdir()
    (home / "config.toml").write_text(NO_ENGINE)
    command = ["sh", "-c", 'ulimit -Sn 64; ulimit -Hn 200; exec "$0" ls', TRAINSHED]
    subprocess.run(command, env={**os.environ, "TRAINSHED_HOME": str(home)}, check=True, capture_output=True)
    shed = Shed(home, None)
    try:
        assert psutil.Process(shed.status()["pid"]).rlimit(psutil.RLIMIT_NOFILE) == (200, 200)
        for _ in range(400):
            held(connect(shed))
        wait_until(lambda: is_healthy(shed))

        assert shed.printed(shed.run("print('ran')")) == ["ran"]
        assert "Too many open files" not in Home(home).service_log.read_text()
    finally:
        shed.close()
