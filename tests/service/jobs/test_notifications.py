import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.waiting import wait_until


@pytest.fixture
def webhook():
    """Answers with `statuses` in turn, then 200. None stands for no answer at all."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status = server.statuses.pop(0) if server.statuses else 200
            server.messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if status is None:
                self.rfile.read()
                return
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.messages, server.statuses = [], []
    server.config = f'notify_url = "http://127.0.0.1:{server.server_port}/secret-path"\n'
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_webhook_and_a_command_get_the_diagnosis(new_shed, webhook, tmp_path):
    saver = f"import os, sys; open({str(tmp_path)!r} + '/' + os.environ['TRAINSHED_JOB'], 'w').write(sys.stdin.read())"
    command = json.dumps([sys.executable, "-c", saver])
    shed = new_shed(f'{webhook.config}notify_command = {command}\nnotify_on = ["Failed"]')
    shed.run("pass")
    name = shed.submit("print('loss=0.5'); raise ValueError('<!channel> $(reboot)')")

    saved = json.loads(wait_until(lambda: (tmp_path / name).exists() and (tmp_path / name).read_text()))

    assert wait_until(lambda: webhook.messages) == [saved]
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert (saved["job"], saved["status"], saved["metrics"]) == (name, "Failed", {"loss": 0.5})
    assert saved["diagnosis"] == shed.show(name)["Trainshed"]["diagnosis"]
    assert "ValueError: &lt;!channel&gt; $(reboot)" in saved["text"]


def test_delivery_survives_a_busy_webhook_and_a_crash(new_shed, webhook):
    webhook.statuses = [503, None]
    shed = new_shed(webhook.config)
    name = shed.run("pass")
    wait_until(lambda: len(webhook.messages) == 2)
    shed.kill_service()
    wait_until(lambda: len(webhook.messages) == 3)
    later = shed.run("pass")
    wait_until(lambda: len(webhook.messages) > 3)

    assert [(each["job"], each["status"]) for each in webhook.messages] == [
        (job, "Completed") for job in (name, name, name, later)
    ]


def test_failures_are_logged_and_counted_and_leave_the_job_alone(new_shed, webhook):
    webhook.statuses = [307]
    shed = new_shed(f'{webhook.config}notify_command = ["sh", "-c", "echo no mail server; exit 4"]')
    shed.run("pass")

    def counted():
        figures = shed.connection.request("trainshed", "GET", "/_trainshed/metrics").decode()
        return all(f'failures_total{{channel="{each}"}} 1' in figures for each in ("webhook", "command"))

    wait_until(counted)
    log = (shed.home / "service.log").read_text()
    assert "status 307" in log
    assert "exited with code 4, saying 'no mail server" in log
    assert "secret-path" not in log
    assert len(webhook.messages) == 1


def test_no_terminal_escape_reaches_a_notification(new_shed, webhook):
    shed = new_shed(webhook.config)
    shed.failure(r"open('/opt/ml/output/failure', 'w').write('bad \x1b]52;c;cm0=\x07\x1b[8mdata'); exit(1)")

    [message] = wait_until(lambda: webhook.messages)

    assert "bad data" in message["text"]
    assert "\\u001b" not in json.dumps(message)
