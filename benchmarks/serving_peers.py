"""Starts the model servers that trainshed is compared with, on loopback. None of them logs its requests."""

import os
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from common import ROOT

PYTHON = ROOT / ".envs/serving/bin/python"
NGINX = ROOT / ".envs/nginx/sbin/nginx"
PROGRAMS = Path(__file__).with_name("serving_peer_programs.py")
# As in AWS's scikit-learn image, nginx passes each request to gunicorn through a Unix socket.
NGINX_CONFIG = """
daemon off;
{user}
pid nginx.pid;
error_log stderr emerg;
events {{ worker_connections 2048; }}
http {{
    access_log off;
    keepalive_requests 100000000;
    client_body_temp_path nginx-temp;
    proxy_temp_path nginx-temp;
    fastcgi_temp_path nginx-temp;
    uwsgi_temp_path nginx-temp;
    scgi_temp_path nginx-temp;
    upstream gunicorn {{ server unix:{socket}; }}
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass http://gunicorn; }}
    }}
}}
"""


@contextmanager
def aws_stack(model, workers):
    """Yield the port of nginx, with gunicorn's gevent workers and Flask behind it."""
    port, folder = _free_port(), Path.cwd()
    unix_socket = folder / "gunicorn.sock"
    user = "user root;" if os.getuid() == 0 else ""  # Otherwise its worker could not enter our folder.
    (folder / "nginx.conf").write_text(NGINX_CONFIG.format(user=user, socket=unix_socket, port=port))
    gunicorn = [PYTHON, "-m", "gunicorn", "-k", "gevent", "-w", workers, "-b", f"unix:{unix_socket}"]
    with ExitStack() as running:
        running.enter_context(_running(model, *gunicorn, f"{PROGRAMS.stem}:flask_app()"))
        running.enter_context(_running(model, NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"))
        yield port


@contextmanager
def litserve(model, workers):
    port = _free_port()
    with _running(model, PYTHON, PROGRAMS, "litserve", port, workers):
        yield port


@contextmanager
def mosec(model, workers):
    port = _free_port()
    settings = {
        "MOSEC_ADDRESS": "127.0.0.1",
        "MOSEC_PORT": str(port),
        "MOSEC_LOG_LEVEL": "warning",
        "MOSEC_PATH": str(Path.cwd() / "mosec"),
    }
    with _running(model, PYTHON, PROGRAMS, "mosec", port, workers, **settings):
        yield port


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def _running(model, *command, **settings):
    """Run a server in the model's folder, and kill all of its processes after the block."""
    variables = {
        "PATH": os.defpath,
        "HOME": os.getcwd(),
        "PYTHONPATH": f"{model / 'code'}:{PROGRAMS.parent}",
        "OMP_NUM_THREADS": "1",
        **settings,
    }
    log = Path("peers.log")
    with log.open("ab") as file:
        server = subprocess.Popen(
            list(map(str, command)),
            cwd=model,
            env=variables,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        yield
    except Exception:
        print(log.read_text()[-4000:])
        raise
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
