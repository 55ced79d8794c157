import re
import urllib.error
import urllib.request

import pytest

from support.shed import GATED

SAMPLE = re.compile(r'([a-z_]+(?:\{(?:[a-z_]+="(?:[^"\\\n]|\\["\\n])*",?)+\})?) (\S+)')


def get(shed, path, token=None):
    request = urllib.request.Request(
        shed.endpoint + path, headers={"Authorization": f"Bearer {token}"} if token else {}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return answer.read().decode()


def token_of(shed):
    return re.search(r'credentials: "(\w+)"', shed.cli("metrics", "--scrape-config").stdout)[1]


def test_the_figures_follow_the_jobs(new_shed):
    shed = new_shed("slots = 1")
    shed.failure("raise SystemExit(3)")
    definitions = [{"Name": 'a "b" \\', "Regex": r"x=(\S+)"}]
    algorithm = {"TrainingImage": "trainshed", "TrainingInputMode": "File", "MetricDefinitions": definitions}
    running = shed.hold(f"print('x=0.5'); {GATED}", AlgorithmSpecification=algorithm)
    shed.submit("pass")

    text = get(shed, "/_trainshed/metrics", token_of(shed))
    lines = [line for line in text.splitlines() if not line.startswith("# ")]
    samples = {match[1]: float(match[2]) for match in map(SAMPLE.fullmatch, lines)}

    assert (
        samples.items()
        >= {
            'trainshed_jobs{status="failed"}': 1,
            'trainshed_jobs{status="in_progress"}': 2,
            "trainshed_jobs_queued": 1,
            "trainshed_slots_used": 1,
            f'trainshed_job_metric{{training_job="{running}",metric="a \\"b\\" \\\\"}}': 0.5,
        }.items()
    )
    assert {name.partition("{")[0] for name in samples} <= set(
        re.findall(r"^# TYPE (\w+) ", text, re.MULTILINE)
    )


def test_the_figures_need_the_token_or_a_signature_and_the_token_opens_nothing_else(shed):
    token = token_of(shed)

    assert b"trainshed_slots 8" in shed.connection.request("trainshed", "GET", "/_trainshed/metrics")
    assert get(shed, "/_trainshed/health") == '{"status": "ok"}'
    for path, shown in [("metrics", None), ("metrics", token[:-1]), ("metrics", "é"), ("status", token)]:
        with pytest.raises(urllib.error.HTTPError, match=r"40[013]"):
            get(shed, f"/_trainshed/{path}", shown)
