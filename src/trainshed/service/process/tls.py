"""Loads the TLS certificate that the service shows to other machines, and makes one if the user gives none.

To make one, the service first makes a certificate authority (CA) for its home, whose certificate clients are given
to trust. The folder `home.tls` then holds ca.pem, its key ca.key, and server-HOST.pem, which the CA has signed.
"""

import os
import shlex
import ssl
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from trainshed.model.errors import TrainshedError
from trainshed.model.settings.listening import HostAndPort, Listening
from trainshed.system.home import Home

_AUTHORITY_DAYS = 7300
_CERTIFICATE_DAYS = 825  # The most that macOS accepts.
_RENEW_BEFORE_S = 400 * 86400
# openssl's configuration file. A command chooses [authority] or [server] with -extensions.
_SETTINGS = """
[req]
distinguished_name = names
[names]
[authority]
basicConstraints = critical, CA:TRUE, pathlen:0
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[server]
basicConstraints = critical, CA:FALSE
keyUsage = critical, digitalSignature, keyEncipherment
extendedKeyUsage = serverAuth
authorityKeyIdentifier = keyid
subjectAltName = {name}
"""


class Tls(NamedTuple):
    """What the service needs to serve TLS, and what its clients need to trust it."""

    context: ssl.SSLContext
    ca_file: Path | None  # None if the user gave a certificate and no CA. Clients then use their usual CAs.
    ca: str  # The certificates in that file, as PEM.


def load_tls(home: Home, listening: Listening) -> Tls:
    """Load the user's certificate, or the home's own, which is made if need be."""
    if listening.tls_certificate:
        certificate = Path(listening.tls_certificate)
        ca_file = Path(listening.tls_ca) if listening.tls_ca else None
    else:
        # A certificate names only the host, so no port is needed.
        certificate = _own_certificate(home.tls, listening.advertised(listening_port=None))
        ca_file = home.tls / "ca.pem"
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # With an empty password, an encrypted key fails at once. Without it, OpenSSL would ask on the terminal.
        context.load_cert_chain(certificate, listening.tls_key, password=lambda: "")
    except OSError as error:
        raise TrainshedError(
            f"Cannot use the certificate {certificate} with the key {listening.tls_key or 'in it'}: {error}.",
            "Give PEM files that belong together, and a key without a passphrase.",
        ) from None
    return Tls(context, ca_file, _read_authority(ca_file) if ca_file else "")


def _read_authority(file: Path) -> str:
    """Return only the certificates in a file, since jobs get this text and the file may hold a key too."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(file)
    except OSError as error:
        raise TrainshedError(f"Cannot use {file} as the CA: {error}.", "Give a PEM file.") from None
    if not (authorities := context.get_ca_certs(binary_form=True)):
        raise TrainshedError(f"{file} holds no CA certificate.", "Name the one that signed the service's.")
    return "".join(map(ssl.DER_cert_to_PEM_cert, authorities))


def _own_certificate(folder: Path, address: HostAndPort) -> Path:
    """Return a file with the server's certificate and key, and make it if it is missing or getting old.

    The authority that signs it is made only once, since jobs and clients hold its certificate.
    """
    server = folder / f"server-{address.host}.pem"
    has_authority = (folder / "ca.pem").exists()
    if has_authority and server.exists() and not _needs_renewal(server):
        return server
    folder.mkdir(mode=0o700, exist_ok=True)
    # openssl runs in a draft folder, so that a crash leaves no half-written certificate in use.
    with tempfile.TemporaryDirectory(dir=folder) as name:
        draft = Path(name)
        name_type = "IP" if address.ip else "DNS"
        (draft / "settings").write_text(_SETTINGS.format(name=f"{name_type}:{address.host}"))
        if not has_authority:
            _make_authority(draft)
        _make_server_certificate(draft).replace(server)
    return server


def _needs_renewal(certificate: Path) -> bool:
    """Return whether the certificate expires within `_RENEW_BEFORE_S`, or cannot be read."""
    command = f"x509 -noout -in {shlex.quote(certificate.name)} -checkend {_RENEW_BEFORE_S}"
    return _openssl(certificate.parent, command).returncode != 0


def _make_authority(draft: Path) -> None:
    """Make ca.pem and ca.key in the folder above `draft`, and remove what an earlier authority signed."""
    folder = draft.parent
    for stale in folder.glob("server-*.pem"):
        stale.unlink()
    # -x509 has the new key sign its own certificate, and -nodes leaves the key without a passphrase.
    _make_with_openssl(
        draft,
        "req -x509 -config settings -extensions authority -newkey rsa:2048 -nodes"
        f" -days {_AUTHORITY_DAYS} -subj '/CN=trainshed authority {os.urandom(4).hex()}'"
        " -keyout ../ca.key -out ca.pem",
    )
    (folder / "ca.key").chmod(0o600)
    (draft / "ca.pem").replace(folder / "ca.pem")


def _make_server_certificate(draft: Path) -> Path:
    """Return a new file with a key and its certificate, which the authority in the folder above has signed."""
    # Make a key, and a request to certify it.
    _make_with_openssl(
        draft, "req -config settings -newkey rsa:2048 -nodes -subj /CN=trainshed -keyout key -out request"
    )
    # Have the authority sign the request.
    _make_with_openssl(
        draft,
        "x509 -req -in request -CA ../ca.pem -CAkey ../ca.key -sha256 -extfile settings -extensions server"
        f" -days {_CERTIFICATE_DAYS} -set_serial 0x{os.urandom(12).hex()} -out certificate",
    )
    # One file holds the certificate and the key, so that a single rename replaces both.
    both = draft / "both"
    both.write_bytes((draft / "certificate").read_bytes() + (draft / "key").read_bytes())
    both.chmod(0o600)
    return both


def _make_with_openssl(folder: Path, command: str) -> None:
    """Run an openssl command that must succeed."""
    done = _openssl(folder, command)
    if done.returncode:
        raise TrainshedError(
            f"openssl could not make a certificate: {' '.join(done.stderr.split())}",
            "Give --tls-certificate and --tls-key instead.",
        )


def _openssl(folder: Path, command: str) -> subprocess.CompletedProcess[str]:
    """Run `openssl COMMAND` in a folder. The command is quoted as for a shell, but none is used."""
    words = ["openssl", *shlex.split(command)]
    try:
        return subprocess.run(words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except FileNotFoundError:
        raise TrainshedError(
            "A certificate is made with the openssl command, which is not installed.",
            "Install it, or give --tls-certificate and --tls-key.",
        ) from None
