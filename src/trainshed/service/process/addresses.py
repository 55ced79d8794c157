"""Where clients and jobs reach the service."""

from typing import NamedTuple

from trainshed.service.process.tls import Tls


class Addresses(NamedTuple):
    """The service's URLs, and the certificate that it shows to other machines."""

    endpoint: str  # On loopback.
    advertised_url: str | None  # For other machines, if the service listens to them.
    tls: Tls | None

    @property
    def public_url(self) -> str:
        """The address that works from the most places."""
        return self.advertised_url or self.endpoint

    @property
    def ca_file(self) -> str | None:
        """The certificate that other machines must trust, if it is the home's own."""
        if self.tls and self.tls.ca_file:
            return str(self.tls.ca_file)
        return None
