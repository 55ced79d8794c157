"""Several hosts on one machine."""

import http.server
import json
import os
import signal
import threading

import pytest

from support.components import missing, program
from support.shed import BUCKET, GATED, channel, endings, resources, unique

TWO = {"ResourceConfig": resources(InstanceCount=2)}
# algo-2 tells algo-1 a word, on a port that every such job uses.
TALK = """
import gate, json, os, socket, time
host = os.environ["SM_CURRENT_HOST"]
if host == "algo-1":
    server = socket.create_server(("", 7777))
    gate.wait()
    heard = server.accept()[0].makefile().read()
else:
    while (client := socket.socket()).connect_ex(("algo-1", 7777)):
        time.sleep(0.02)
    heard = ""
    client.sendall(os.environ["TRAINING_JOB_NAME"].encode())
    client.close()
interfaces = set(os.listdir("/sys/class/net")) & {"eth0", "lo"}
print(json.dumps([socket.gethostname(), os.environ["SM_NETWORK_INTERFACE_NAME"], sorted(interfaces), heard]))
for name in (host, "shared"):
    open(f"/opt/ml/model/{name}", "w").write(host)
"""


def on_host(**scripts):
    branches = "".join(
        f"if os.environ['SM_CURRENT_HOST'] == '{host.replace('_', '-')}':\n    {line}\n"
        for host, line in scripts.items()
    )
    return f"import gate, os, sys, time\n{branches}"


@pytest.fixture
def web_server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.path.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


def test_a_peers_address_has_a_name_in_both_of_its_forms(shed):
    script = """
        import socket
        (address,) = {found[4][0] for found in socket.getaddrinfo("algo-2", 1)}
        for form in (address, f"::ffff:{address}"):
            print(socket.getnameinfo((form, 1), socket.NI_NAMEREQD)[0])
    """

    assert shed.printed(shed.run(script, **TWO)) == ["algo-2", "algo-2-ipv6"]


def test_two_jobs_use_the_same_port_at_once_and_each_merges_its_outputs(shed):
    names = [shed.hold(TALK, **TWO) for _ in range(2)]

    for name in names:
        shed.release(name)

    for name in names:
        assert endings(shed.wait(name)) == ["succeeded"]
        assert json.loads(shed.printed(name)[-1]) == ["algo-1", "eth0", ["eth0", "lo"], name]
        assert json.loads(shed.printed(name, "algo-2")[-1])[0] == "algo-2"
        assert shed.artifact(name) == {
            "algo-1": b"algo-1",
            "algo-2": b"algo-2",
            "shared": b"algo-1",
            "algo-2_/shared": b"algo-2",  # The folder's usual name is taken by a file.
        }
        assert shed.keys(f".trainshed/parts/{name}") == []
    streams = shed.client("logs").describe_log_streams(
        logGroupName="/aws/sagemaker/TrainingJobs", logStreamNamePrefix=f"{name}/"
    )
    assert len(streams["logStreams"]) == 2


def test_when_one_host_fails_the_rest_are_stopped(shed):
    name = shed.submit(on_host(algo_1="gate.wait()", algo_2="raise ValueError('mine')"), **TWO)

    job = shed.wait(name)

    assert "ValueError: mine" in job["FailureReason"]
    assert job["Trainshed"]["attempts"][0]["ending"]["host"] == "algo-2"
    assert shed.processes(name) == []


def test_a_bystander_that_fails_first_is_not_blamed(shed):
    script = on_host(
        algo_1="raise RuntimeError('Connection closed by peer')", algo_2="time.sleep(0.2); {}['label']"
    )

    assert "KeyError: 'label'" in shed.failure(script, **TWO)


def test_no_host_starts_unless_all_can(shed):
    groups = [
        {"InstanceGroupName": name, "InstanceType": "ml.m5.large", "InstanceCount": 1} for name in ("a", "b")
    ]
    only_for_b = channel("train", shed.put(f"{unique()}/", ""), source={"InstanceGroupNames": ["b"]})
    name = shed.submit(
        "print('ran')",
        ResourceConfig={"InstanceGroups": groups, "VolumeSizeInGB": 1},
        InputDataConfig=[only_for_b],
    )

    assert "No S3 objects found" in shed.wait(name)["FailureReason"]
    assert shed.printed(name) == []


@pytest.mark.parametrize("lost", ["algo-1", "algo-2"])
def test_a_lost_host_restarts_them_all(shed, lost):
    name = shed.hold(GATED, RetryStrategy={"MaximumRetryAttempts": 1}, **TWO)

    os.kill(shed.show(name)["Trainshed"]["attempts"][0]["hosts"][lost]["agent_pid"], signal.SIGKILL)
    shed.wait_for_log(name, "at the gate", times=2)
    shed.release(name)

    assert endings(shed.wait(name)) == ["host_lost", "succeeded"]


def test_a_job_of_several_hosts_survives_the_service_and_can_be_stopped(new_shed):
    shed = new_shed()
    name = shed.hold("import os; open('/opt/ml/model/' + os.environ['SM_CURRENT_HOST'], 'w');" + GATED, **TWO)

    shed.kill_service()
    shed.stop(name)

    assert endings(shed.wait(name)) == ["stopped"]
    assert sorted(shed.artifact(name)) == ["algo-1", "algo-2"]


@pytest.mark.parametrize(("gpus", "shares"), [(1, ["0", "0"]), (3, ["0", "1"]), (4, ["0,2", "1,3"])])
def test_gpus_are_split_evenly_and_shared_when_too_few(new_shed, gpus, shares):
    shed, large = new_shed(f"fake_gpus = {gpus}"), resources(InstanceType="ml.g5.12xlarge", InstanceCount=2)

    name = shed.run("import os; print(os.environ['CUDA_VISIBLE_DEVICES'])", ResourceConfig=large)

    assert [shed.printed(name, host)[0] for host in ("algo-1", "algo-2")] == shares


def test_hosts_reach_the_service_and_through_our_proxy_the_outside(new_shed, web_server):
    shed = new_shed('outbound = "proxy"')
    name = shed.run(
        f"""
        import boto3, http.client, os, urllib.parse
        boto3.client("s3").put_object(Bucket="{BUCKET}", Key="from/" + os.environ["SM_CURRENT_HOST"], Body=b"")
        address = urllib.parse.urlsplit(os.environ["https_proxy"]).netloc
        plain, tunnelled = http.client.HTTPConnection(address), http.client.HTTPConnection(address)
        plain.request("GET", "http://127.0.0.1:{web_server}/plain?x=1")
        tunnelled.set_tunnel("127.0.0.1", {web_server})
        tunnelled.request("GET", "/tunnelled")
        print(plain.getresponse().read().decode(), tunnelled.getresponse().read().decode())
        """,
        **TWO,
    )

    assert shed.keys("from/") == ["algo-1", "algo-2"]
    assert shed.printed(name, "algo-2") == ["/plain?x=1 /tunnelled"]


def test_our_proxy_says_that_it_cannot_pass_on_to_one_of_another_kind(shed, web_server):
    script = f"""
        import http.client, os, urllib.parse
        proxy = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ["http_proxy"]).netloc)
        proxy.request("GET", "http://127.0.0.1:{web_server}/")
        print(proxy.getresponse().read().decode())
    """

    name = shed.run(script, options={"environment": {"all_proxy": f"socks5://127.0.0.1:{web_server}"}}, **TWO)

    assert shed.printed(name)[0].endswith("only to an http:// proxy, and yours is socks5://")


def test_with_slirp4netns_hosts_reach_the_machine_without_a_proxy(shed, web_server):
    program("slirp4netns")
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        missing("A usable /dev/net/tun")
    # To a host, 10.0.2.2 is the loopback of the machine that it runs on.
    script = (
        f"import urllib.request; print(urllib.request.urlopen('http://10.0.2.2:{web_server}/direct').read())"
    )

    name = shed.run(script, options={"environment": {}}, **TWO)

    assert shed.printed(name, "algo-2") == ["b'/direct'"]


def test_isolated_hosts_reach_each_other_and_nothing_else(shed):
    script = TALK + "print(sorted(os.listdir('/sys/class/net')), open('/proc/net/route').read().count('\\n'))"
    name = shed.hold(script, EnableNetworkIsolation=True, **TWO)

    shed.release(name)

    assert endings(shed.wait(name)) == ["succeeded"]
    interfaces, _, routes = shed.printed(name)[-1].rpartition(" ")
    assert ("tap0" in interfaces, routes) == (False, "2")
