"""`trainshed serve --host`, on loopback, and the settings for a cluster."""

import json
import os
import signal
import socket
import subprocess
from contextlib import contextmanager

import boto3
import pytest
from botocore.config import Config as BotoConfig
from hypothesis import given
from hypothesis import strategies as st

from support.components import program
from support.shed import BUCKET, TRAINSHED
from trainshed.agent.ray import folders
from trainshed.agent.transfer.base import ListedFile
from trainshed.agent.transfer.remote import ObjectCache
from trainshed.model.data.locations import S3Location
from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.scheduling.ray import host_bundles
from trainshed.model.jobs.spec import InstanceGroup, JobSpec
from trainshed.model.settings.config_file import parse_config
from trainshed.model.settings.listening import Listening, parse_address
from trainshed.service.process.tls import load_tls
from trainshed.system.home import Home


def trainshed(home, *arguments, **variables):
    env = {**os.environ, "TRAINSHED_HOME": str(home), **variables}
    return subprocess.run(
        [TRAINSHED, *map(str, arguments)], env=env, capture_output=True, text=True, timeout=120
    )


def status(home):
    return json.loads(trainshed(home, "status", "--json").stdout)


@contextmanager
def serving(home, *flags):
    env = {**os.environ, "TRAINSHED_HOME": str(home)}
    with subprocess.Popen([TRAINSHED, "serve", *flags], env=env, stderr=subprocess.PIPE, text=True) as serve:
        try:
            assert "Serving" in (said := serve.stderr.readline()), said
            yield status(home)
        finally:
            serve.terminate()


def owners_key(home):
    key = json.loads((home / "credentials.json").read_text())
    return key["access_key_id"], key["secret"]


def test_clients_trust_the_homes_authority_also_after_the_keeper_restarts_the_service(tmp_path):
    program("openssl")
    with serving(tmp_path, "--host", "127.0.0.1", "--advertise", "localhost") as facts:
        url, key = facts["advertised_url"], owners_key(tmp_path)
        remote = {"TRAINSHED_URL": url, "TRAINSHED_KEY": ":".join(key)}
        os.kill(facts["pid"], signal.SIGKILL)
        s3 = boto3.Session(*key, region_name="us-east-1").client(
            "s3", endpoint_url=url, verify=facts["ca_file"], config=BotoConfig(proxies={})
        )
        s3.put_object(Bucket=BUCKET, Key="large", Body=(content := os.urandom(1 << 20)))

        assert url.startswith("https://localhost:")
        assert s3.get_object(Bucket=BUCKET, Key="large")["Body"].read() == content
        assert trainshed(tmp_path, "ls", **remote, AWS_CA_BUNDLE=facts["ca_file"]).returncode == 0
        assert "Set AWS_CA_BUNDLE" in trainshed(tmp_path, "ls", **remote).stderr
        assert "cannot be used" in trainshed(tmp_path, "ls", **remote, AWS_CA_BUNDLE=__file__).stderr
    # No job was left, so the next service is an ordinary one.
    with serving(tmp_path) as facts:
        assert facts["advertised_url"] is None


def test_the_users_certificate_and_plain_http_can_be_set_in_the_config(tmp_path):
    program("openssl")
    other, home = tmp_path / "other", tmp_path / "home"
    for folder in (other, home):
        folder.mkdir()
    made = load_tls(Home(other), Listening(host="127.0.0.1"))
    both = other / "tls" / "server-127.0.0.1.pem"
    files = f'tls_certificate = "{both}"\ntls_key = "{both}"\ntls_ca = "{made.ca_file}"'
    for settings, scheme in ((files, "https"), ("plain_http = true", "http")):
        (home / "config.toml").write_text(f'[serve]\nhost = "127.0.0.1"\n{settings}')
        with serving(home) as facts:
            remote = {"TRAINSHED_URL": facts["advertised_url"], "TRAINSHED_KEY": ":".join(owners_key(home))}
            assert facts["advertised_url"].startswith(f"{scheme}://127.0.0.1:")
            assert trainshed(home, "ls", **remote, AWS_CA_BUNDLE=str(made.ca_file)).returncode == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"host": "0.0.0.0"}, "Give --advertise"),
        ({"host": "https://localhost"}, "Write HOST or HOST:PORT"),
        ({"advertise": "localhost"}, "need --host"),
        ({"host": "localhost", "tls_key": "key"}, "needs both"),
        ({"host": "localhost", "tls_key": "key", "plain_http": True}, "exclude each other"),
        ({"ray": "ray://localhost:10001"}, "Run the service on a node"),
        ({"ray": "local"}, "has no port"),
    ],
)
def test_bad_flags_are_named(flags, words):
    with pytest.raises(TrainshedError, match=words):
        Listening(**flags).check()


def test_a_bad_certificate_and_a_taken_port_are_named_and_not_remembered(tmp_path):
    files = ("--tls-certificate", __file__, "--tls-key", __file__)
    assert "Cannot use the certificate" in trainshed(tmp_path, "serve", "--host", "127.0.0.1", *files).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = trainshed(tmp_path, "serve", "--host", f"127.0.0.1:{taken.getsockname()[1]}")
    assert (refused.returncode, "Address already in use" in refused.stderr) == (2, True)
    assert not Home(tmp_path).serving.exists()


@given(st.text("a1.-:[] \n,=/") | st.text())
def test_an_address_is_refused_or_is_safe_in_a_url_and_a_certificate(text):
    try:
        address = parse_address(text, "--host")
    except TrainshedError:
        return
    assert parse_address(str(address), "--host") == address
    assert not set(address.host) & set(" \n,=/@$")


def test_the_config_sets_what_an_instance_type_asks_of_ray():
    config = parse_config(b'[ray_resources]\n"ml.p3.*" = {GPU = 0, CPU = 4, fast = 0.5}', "config.toml")
    groups = tuple(InstanceGroup(instance_type=name) for name in ("ml.p3.2xlarge", "ml.g5.12xlarge", "local"))
    spec = JobSpec(
        name="a", region="", role_arn="", image="", instance_groups=groups, output_path=S3Location("b")
    )

    assert host_bundles(spec, config) == [{"CPU": 4, "fast": 0.5}, {"CPU": 1, "GPU": 4}, {"CPU": 1}]
    for amounts in ("CPU = 0", "GPU = 0.5", "CPU = 1.5", "CPU = -1"):
        with pytest.raises(TrainshedError, match="ray_resources"):
            parse_config(f'[ray_resources]\n"*" = {{{amounts}}}'.encode(), "config.toml")


def test_a_nodes_cache_drops_what_was_used_longest_ago(tmp_path):
    cache = ObjectCache(tmp_path / "cache", limit_bytes=8)
    objects = {name: ListedFile(S3Location("b", name), name, 4, "", etag="1") for name in "ab"}
    for name, stored in objects.items():
        (tmp_path / name).write_text(name * 4)
        cache.keep(stored, str(tmp_path / name), may_share=True)
    assert cache.take(objects["a"], str(tmp_path / "first"), may_share=True)

    assert cache.make_room(4) == 4
    assert [cache.take(objects[name], str(tmp_path / "copy"), may_share=False) for name in "ab"] == [
        True,
        False,
    ]
    assert not cache.take(objects["a"]._replace(etag="2"), str(tmp_path / "copy"), may_share=False)


def test_a_node_tidies_what_killed_actors_left_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSHED_NODE_HOME", str(tmp_path))
    home = folders.node_home()
    folders.claim_folder(home.jobs / "running")
    for name in ("left", "unsent", "unsent-long-ago"):
        (home.jobs / name).mkdir()
        (home.jobs / name / (folders.KEPT if "unsent" in name else "spool")).touch()
    os.utime(home.jobs / "unsent-long-ago", (0, 0))

    folders.tidy(home, retention_days=30)

    assert sorted(os.listdir(home.jobs)) == ["running", "unsent"]
