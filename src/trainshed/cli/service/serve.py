"""`trainshed serve`: runs the service in the foreground."""

import os
from typing import Any

import click

from trainshed.system.home import Home

_FILE = click.Path(exists=True, dir_okay=False)


@click.command()
@click.option("--ray", metavar="ADDRESS", help="Run jobs on this Ray cluster: its head's HOST:PORT, or auto.")
@click.option("--host", metavar="ADDRESS[:PORT]", help="Listen here too, with TLS, for other machines.")
@click.option(
    "--advertise", metavar="NAME[:PORT]", help="The address that other machines call. [default: as --host]"
)
@click.option(
    "--tls-certificate", type=_FILE, help="A PEM certificate chain. [default: one that trainshed makes]"
)
@click.option("--tls-key", type=_FILE, help="The certificate's key.")
@click.option("--tls-ca", type=_FILE, help="The certificate's authority, unless the nodes trust it already.")
@click.option("--plain-http", is_flag=True, help="Serve --host without TLS, on a network that you trust.")
def serve(**flags: Any) -> None:
    """Run the service in the foreground: for a Ray cluster, a team, systemd or a container.

    Other commands start it in the background when they need it. SIGTERM and Ctrl-C end it; running
    jobs go on, and the next service adopts them, with the same flags unless it is given others.

    \b
      trainshed serve --ray 10.0.0.1:6379 --host 10.0.0.1:8443
    """
    from trainshed.model.settings.listening import Listening
    from trainshed.service import keeper

    files = {name: os.path.abspath(path) for name, path in flags.items() if path and name.startswith("tls_")}
    keeper.run(Home.locate(), Listening(**flags | files))
