"""Who gets into the console."""

import http.client
import json
from types import SimpleNamespace

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from playwright.sync_api import expect

from support.apis import idle_apis
from trainshed.service.access import Access
from trainshed.system.home import Home
from trainshed.wire.http import sessions

pytestmark = pytest.mark.xdist_group("console")

API = "/_trainshed/console/api"


def ask(shed, method, path, body=None, **headers):
    connection = http.client.HTTPConnection(shed.endpoint.removeprefix("http://"))
    connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
    answer = connection.getresponse()
    answer.body = answer.read()
    connection.close()
    return answer


def sign_in(shed):
    ticket = shed.connection.call_api("POST", "/_trainshed/console-link")["ticket"]
    return ask(shed, "POST", f"{API}/session", ticket, Origin=shed.endpoint).getheader("Set-Cookie")


@pytest.fixture
def cookie(shed):
    return sign_in(shed).partition(";")[0]


def test_a_link_signs_one_browser_in_and_signing_out_ends_the_session(new_console, shed):
    name = shed.run("pass")
    first, second = new_console(shed), new_console(shed)
    link = first.link(name)
    first.page.goto(link)
    expect(first.page.locator("h1")).to_have_text(name)
    assert first.page.url == f"{first.url}#/jobs/{name}"

    second.page.goto(link)
    expect(second.page.locator("main")).to_contain_text("This link has been used")
    second.go(f"/jobs/{name}/logs")
    expect(second.page.locator(".problem")).to_have_count(0)
    expect(second.page.locator("main")).to_contain_text("trainshed console")
    second.page.goto(second.link())
    expect(second.page).to_have_url(f"{second.url}#/jobs/{name}/logs")

    [held] = first.page.context.cookies()
    assert (held["httpOnly"], held["sameSite"], held["path"]) == (True, "Strict", "/_trainshed/console/")
    first.page.get_by_label("Sign out").click()
    expect(first.page.locator("main")).to_contain_text("Sign in from a terminal")
    assert ask(shed, "GET", f"{API}/jobs", Cookie=f"{held['name']}={held['value']}").status == 401


def test_a_page_and_its_session_outlive_the_service(new_console, new_shed):
    shed = new_shed()
    console = new_console(shed)
    console.sign_in()
    shed.cli("shutdown")
    expect(console.page.locator("#trouble")).to_contain_text("The service does not answer")
    shed.start()
    expect(console.page.get_by_role("link", name=shed.submit("pass"))).to_be_visible()
    expect(console.page.locator("#trouble")).to_be_hidden()


def test_tickets_and_sessions_expire(tmp_path, monkeypatch):
    key, clock = SimpleNamespace(access_key_id="id", secret="secret"), SimpleNamespace(time=lambda: 0)
    monkeypatch.setattr(sessions, "time", clock)
    door = sessions.Sessions(SimpleNamespace(find={"id": key}.get), Home(tmp_path).console_sessions)
    secret, late = door.open(door.issue_ticket(key, "host")), door.issue_ticket(key, "host")

    clock.time = lambda: sessions.TICKET_S + 1
    assert (door.open(late), door.key_of(secret)) == (None, key)
    assert secret not in (tmp_path / "console-sessions.json").read_text()
    clock.time = lambda: sessions.SESSION_S + 1
    assert (door.key_of(secret), door.vouches_for("host")) == (None, False)


@pytest.fixture(scope="module")
def routes():
    with idle_apis() as apis:
        return apis.own.routes


def test_no_view_answers_without_a_session(shed, routes):
    for method, path in map(str.split, routes):
        assert ask(shed, method, f"{API}/{path}", Origin=shed.endpoint).status == 401, path


def test_a_browser_reaches_only_the_routes_that_are_marked_for_it(shed, cookie, routes):
    name = shed.run("pass")
    for route, row in routes.items():
        if row.browser:
            assert row.access is not Access.OWNER
            continue
        method, path = route.replace("NAME", name).split()
        answer = ask(shed, method, f"{API}/{path}", Cookie=cookie, Origin=shed.endpoint)
        assert "The console has no route" in json.loads(answer.body)["message"], route


def test_a_browsers_rerun_changes_nothing(shed, cookie):
    name = shed.run("pass")
    changes = json.dumps({"fields": {"Environment": {"CHANGED": "yes"}}})
    answer = ask(shed, "POST", f"{API}/jobs/{name}/repeat", changes, Cookie=cookie, Origin=shed.endpoint)
    assert "CHANGED" not in shed.wait(json.loads(answer.body)["name"]).get("Environment", {})


def test_a_cookie_opens_nothing_but_the_console(shed, cookie):
    assert ask(shed, "GET", f"{API}/jobs", Cookie=cookie).status == 200
    for path in ("/_trainshed/status", "/_trainshed/scrape-token", "/_trainshed/metrics", "/"):
        assert ask(shed, "GET", path, Cookie=cookie).status in (401, 403)


def test_a_job_cannot_get_a_link(shed):
    script = """
    import os
    from trainshed.protocol.http.client import ServiceError, SignedHttp
    key = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    try:
        SignedHttp(os.environ["ENDPOINT"], *key, "us-east-1").call_api("POST", "/_trainshed/console-link")
    except ServiceError as error:
        print(error)
    """
    assert "may not call trainshed:console-link" in shed.log(
        shed.run(script, Environment={"ENDPOINT": shed.endpoint})
    )


@pytest.mark.parametrize("host", ["rebound.test", "localhost.rebound.test:80", "127.0.0.1@rebound.test"])
def test_another_host_name_gets_nothing(shed, cookie, host):
    for path in ("/_trainshed/console/", f"{API}/jobs"):
        assert ask(shed, "GET", path, Cookie=cookie, Host=host).status == 403


def test_a_tunnels_port_and_the_name_that_a_key_holder_used_are_accepted(shed):
    assert ask(shed, "GET", "/_trainshed/console/", Host="localhost:8123").status == 200
    assert ask(shed, "GET", "/_trainshed/console/", Host="shed.test").status == 403
    as_through_a_proxy = AWSRequest("POST", "http://shed.test/_trainshed/console-link")
    key = Credentials(shed.connection.access_key_id, shed.connection.secret)
    SigV4Auth(key, "trainshed", "us-east-1").add_auth(as_through_a_proxy)
    ask(shed, "POST", "/_trainshed/console-link", Host="shed.test", **as_through_a_proxy.headers)
    assert ask(shed, "GET", "/_trainshed/console/", Host="shed.test").status == 200


def test_other_origins_can_neither_act_nor_read(shed, cookie):
    name = shed.hold()
    for headers in (
        {},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": f"{shed.endpoint}0"},
    ):
        assert ask(shed, "POST", f"{API}/jobs/{name}/stop", Cookie=cookie, **headers).status == 403
        assert ask(shed, "POST", f"{API}/session", "ticket", **headers).status == 403
    for headers in ({"Origin": "http://127.0.0.1:1"}, {"Sec_Fetch_Site": "same-site"}):
        assert ask(shed, "GET", f"{API}/jobs/{name}/log-file", Cookie=cookie, **headers).status == 403
    assert shed.show(name)["TrainingJobStatus"] == "InProgress"
    assert ask(shed, "POST", f"{API}/jobs/{name}/stop", Cookie=cookie, Origin=shed.endpoint).status == 200
    assert shed.wait(name)["TrainingJobStatus"] == "Stopped"


def test_the_page_has_a_strict_policy_and_only_assets_are_served(shed):
    opened = ask(shed, "GET", "/", Accept="text/html,*/*")
    policy = ask(shed, "GET", opened.getheader("Location")).getheader("Content-Security-Policy")

    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert (
        b"Permission is hereby granted" in ask(shed, "GET", "/_trainshed/console/vendor/uPlot.LICENSE").body
    )
    for path in ("../routes.py", "%2e%2e/routes.py", "vendor"):
        assert ask(shed, "GET", f"/_trainshed/console/{path}").status == 404


def test_secrets_stay_out_of_a_jobs_page_and_bad_parameters_get_words(shed, cookie):
    name = shed.run("pass", options={"environment": {"HF_TOKEN": "hush-1"}}, Environment={"TOKEN": "hush-2"})
    page = ask(shed, "GET", f"{API}/jobs/{name}/details", Cookie=cookie)
    assert json.loads(page.body)["name"] == name
    assert b"hush" not in page.body

    for path, words in {
        "jobs?status=odd": "$.status",
        "jobs?after=[1]": "page is not valid",
        "jobs?hours=-1": "$.hours",
        "jobs?kind=tuning": "not a kind of job",
        "jobs/missing/details": "no job named 'missing'",
        f"jobs/{name}/log-rows?host=algo-9": "no host 'algo-9'",
        f"jobs/{name}/log-rows?first=1.5": "$.first",
        f"jobs/{name}/log-search": "nothing to search for",
        "tunings/missing/details": "no tuning job named",
    }.items():
        answer = ask(shed, "GET", f"{API}/{path}", Cookie=cookie)
        assert answer.status in (400, 404)
        assert words in json.loads(answer.body)["message"]
