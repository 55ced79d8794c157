"""Loads the TLS certificate that the service shows to other machines, and makes one if the user gives none.

To make one, the service first makes a certificate authority (CA) for its home, whose certificate clients are given
to trust. The folder `home.tls` then holds ca.pem, its key ca.key, and server-HOST.pem, which the CA has signed.
"""

import os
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
_NEW_KEY = ("-newkey", "rsa:2048", "-nodes")  # The last flag means "without a passphrase".
# openssl's configuration file.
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
    ca_file: Path | None  # None when clients trust the certificate as it is.
    ca: str  # The certificates in that file, as PEM.


def load_tls(home: Home, listening: Listening) -> Tls:
    """Load the user's certificate, or the home's own, which is made if need be."""
    if listening.tls_certificate:
        certificate = Path(listening.tls_certificate)
        ca_file = Path(listening.tls_ca) if listening.tls_ca else None
    else:
        # The argument is the port. A certificate names only the host, so none is needed.
        certificate = _own_certificate(home.tls, listening.advertised(None))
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
    ca = folder / "ca.pem"
    ca_key = folder / "ca.key"
    # This command succeeds if the certificate is valid for at least _RENEW_BEFORE_S more.
    expiry = ("x509", "-noout", "-in", server, "-checkend", _RENEW_BEFORE_S)
    if ca.exists() and server.exists() and not _openssl(folder, *expiry).returncode:
        return server
    folder.mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        work = Path(name)

        def run(*arguments: object) -> None:
            if (done := _openssl(work, *arguments)).returncode:
                raise TrainshedError(
                    f"openssl could not make a certificate: {' '.join(done.stderr.split())}",
                    "Give --tls-certificate and --tls-key instead.",
                )

        kind = "IP" if address.ip else "DNS"
        (work / "settings").write_text(_SETTINGS.format(name=f"{kind}:{address.host}"))
        # `openssl req` makes a new key and a request to certify it. With -x509, it signs the certificate itself.
        request = ("req", "-config", "settings", *_NEW_KEY)
        if not ca.exists():
            # Make the authority. The certificates that an earlier one signed are of no use now.
            for stale in folder.glob("server-*.pem"):
                stale.unlink()
            subject = f"/CN=trainshed authority {os.urandom(4).hex()}"
            role = ("-x509", "-extensions", "authority", "-days", _AUTHORITY_DAYS)
            run(*request, *role, "-subj", subject, "-keyout", ca_key, "-out", "ca")
            ca_key.chmod(0o600)
            (work / "ca").replace(ca)
        # Make the server's key, and a request for its certificate.
        run(*request, "-subj", "/CN=trainshed", "-keyout", "key", "-out", "request")
        # `openssl x509 -req` has the authority sign that request, and adds the [server] section of the settings.
        signer = ("-CA", ca, "-CAkey", ca_key, "-set_serial", f"0x{os.urandom(12).hex()}", "-sha256")
        use = ("-extfile", "settings", "-extensions", "server", "-days", _CERTIFICATE_DAYS)
        run("x509", "-req", "-in", "request", *signer, *use, "-out", "certificate")
        # One file holds the certificate and the key, so that a single rename replaces both.
        (work / "both").write_bytes((work / "certificate").read_bytes() + (work / "key").read_bytes())
        (work / "both").chmod(0o600)
        (work / "both").replace(server)
    return server


def _openssl(folder: Path, *arguments: object) -> subprocess.CompletedProcess[str]:
    command = ["openssl", *map(str, arguments)]
    try:
        return subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except FileNotFoundError:
        raise TrainshedError(
            "A certificate is made with the openssl command, which is not installed.",
            "Install it, or give --tls-certificate and --tls-key.",
        ) from None
