"""Calls another S3 service through botocore for `outside.py`, and turns botocore's errors into ours.

Only the link's own settings count, and not the AWS variables of the shell that started the service. botocore is
imported inside the functions, so that a service without such a link never loads it.
"""

import os
import shlex
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from trainshed.model.data.bucket_link import OutsideLink
from trainshed.model.errors import TrainshedError
from trainshed.store.links.base import Denied, Unavailable

_TRIES = 4
_CONNECTIONS = 32
_RECONNECT_AFTER_S = 5
_SIGN_IN_AGAIN = (
    "Renew the profile's sign-in, or link the bucket again with new keys. A public one takes --anonymous."
)
_NOT_PUBLIC = "The link is anonymous, so the bucket must let anybody list and read it."
_CHECK_THE_KEYS = (
    "Check the link's profile or keys, and what they may do. The bucket may also need --requester-pays."
)


class OutsideStoreError(Denied):
    """The outside store refused a request. `code` is its name for the reason."""

    code = ""


class OutsideClient:
    """A botocore client for one link, with our errors. Any thread may use it, and its methods block."""

    def __init__(self, link: OutsideLink) -> None:
        self._link = link
        self._lock = threading.Lock()
        self._client: Any = None
        self._connected_at = 0.0

    def call(self, operation: str, **arguments: object) -> dict[str, Any]:
        """Call an operation on the link's bucket, and return the answer with any `Body` read.

        Raise Unavailable if another try may work, and otherwise Denied or OutsideStoreError.
        """
        if self._link.requester_pays:
            arguments["RequestPayer"] = "requester"
        tries_left = _TRIES
        while True:
            with self._translating_errors():
                answer: dict[str, Any] = getattr(self._connected(), operation)(
                    Bucket=self._link.bucket, **arguments
                )
            if "Body" not in answer:
                return answer
            # botocore retries a request, but not a download that breaks off. This loop does that.
            try:
                with self._translating_errors(), closing(answer["Body"]) as body:
                    return {**answer, "Body": body.read()}
            except Unavailable:
                tries_left -= 1
                if tries_left == 0:
                    raise

    def is_on_aws(self) -> bool:
        with self._translating_errors():
            host = urlsplit(self._connected().meta.endpoint_url).hostname
        return str(host).endswith((".amazonaws.com", ".amazonaws.com.cn", ".api.aws"))

    def _connected(self) -> Any:
        with self._lock:
            if self._client is None:
                self._client = _connect(self._link)
                self._connected_at = time.monotonic()
            return self._client

    def _drop_client_unless_new(self) -> None:
        """Make the next call connect again, since the profile may have other keys by then."""
        with self._lock:
            if time.monotonic() - self._connected_at > _RECONNECT_AFTER_S:
                self._client = None

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        from botocore import exceptions as boto
        from botocore.parsers import ResponseParserError
        from urllib3.exceptions import HTTPError

        target = self._link.target
        try:
            yield
        except boto.ClientError as error:
            code = error.response.get("Error", {}).get("Code") or ""
            message = error.response.get("Error", {}).get("Message") or ""
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            answered = f"{target} answered {error.operation_name} with {code}: {message.rstrip('.')}."
            is_server_error = status >= 500 and status != HTTPStatus.NOT_IMPLEMENTED
            if is_server_error or status == HTTPStatus.TOO_MANY_REQUESTS or code == "RequestTimeout":
                raise Unavailable(answered) from None
            if code == "ExpiredToken":
                self._drop_client_unless_new()
                raise Unavailable(answered, _SIGN_IN_AGAIN) from None
            refused = OutsideStoreError(answered)
            refused.code = code
            if code == "InvalidObjectState":
                refused.hint = (
                    "The object is archived. Restore it there first, with `aws s3api restore-object`."
                )
            elif status in (400, 401, 403):
                self._drop_client_unless_new()
                refused.hint = _NOT_PUBLIC if self._link.anonymous else _CHECK_THE_KEYS
            raise refused from None
        except (
            boto.ConnectionError,
            boto.HTTPClientError,
            boto.IncompleteReadError,
            ResponseParserError,
            HTTPError,
        ) as error:
            raise Unavailable(f"{target} does not answer. {error}") from None
        except boto.ParamValidationError as error:
            raise TrainshedError(f"{target} cannot take this request. {error}") from None
        except _sign_in_errors() as error:
            self._drop_client_unless_new()
            raise Unavailable(
                f"Cannot sign in to {target}: {str(error).rstrip('.')}.", _SIGN_IN_AGAIN
            ) from None
        except (boto.BotoCoreError, ValueError) as error:
            self._drop_client_unless_new()
            raise Denied(
                f"Cannot sign in to {target}: {str(error).rstrip('.')}.",
                "Check --profile and --endpoint-url.",
            ) from None


def _sign_in_errors() -> tuple[type[Exception], ...]:
    """Return the errors that a new sign-in or a later try may cure, so that a job's upload waits for that."""
    from botocore import exceptions as boto

    # botocore raises a RuntimeError for keys that are still expired after a refresh.
    errors = [boto.SSOError, boto.TokenRetrievalError, boto.CredentialRetrievalError, boto.NoCredentialsError]
    # Older versions of botocore have no LoginError.
    return (*errors, getattr(boto, "LoginError", boto.SSOError), RuntimeError)


def _refuse_mfa(profiles: dict[str, dict[str, str]], profile: str) -> None:
    """Raise Denied if a profile needs an MFA code. botocore would ask on a terminal, and we have none."""
    # A profile that assumes a role signs in through its `source_profile`, which may assume a role in turn.
    name = profile
    seen = set()
    while name in profiles and name not in seen and "role_arn" in profiles[name]:
        if "mfa_serial" in profiles[name]:
            raise Denied(
                f"The profile {profile} needs an MFA code, which the service cannot ask for.",
                f'Run `eval "$(aws configure export-credentials --profile {shlex.quote(profile)} --format env)"`,'
                " and link the bucket without --profile.",
            )
        seen.add(name)
        name = profiles[name].get("source_profile", "")


def _connect(link: OutsideLink) -> Any:
    """Return a botocore client for S3 with the link's keys or profile, its endpoint and its region."""
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.configprovider import ConfiguredEndpointProvider
    from botocore.session import Session

    # The tuple is a setting's name in the config file, its environment variables, its default and its converter.
    # With no variables for `profile`, the service's own AWS_PROFILE is not consulted.
    session = Session(session_vars={"profile": (None, None, None, None)}, profile=link.profile)
    files = {
        "config_file": link.config_file or os.path.expanduser("~/.aws/config"),
        "credentials_file": link.credentials_file or os.path.expanduser("~/.aws/credentials"),
    }
    for name, path in files.items():
        session.set_config_variable(name, os.devnull if link.anonymous else path)
    # Ignore AWS_ENDPOINT_URL and its like. Set on the session, this also covers the calls that assume a role.
    session.set_config_variable("ignore_configured_endpoint_urls", True)
    settings = session.get_scoped_config()
    if link.keys:
        session.set_credentials(link.keys.access_key_id, link.keys.secret, link.keys.session_token)
    else:
        _refuse_mfa(session.full_config["profiles"], link.profile or "default")
        session.get_component("credential_provider").remove("env")
    of_profile = ConfiguredEndpointProvider(session.full_config, settings, "s3", environ={})
    return session.create_client(
        "s3",
        endpoint_url=link.endpoint_url or of_profile.provide(),
        region_name=link.region or settings.get("region") or "us-east-1",
        config=Config(
            signature_version=UNSIGNED if link.anonymous else None,
            connect_timeout=10,
            read_timeout=60,
            retries={"mode": "standard", "total_max_attempts": _TRIES},
            max_pool_connections=_CONNECTIONS,
            # Many stores lack the newer checksums. All check Content-MD5.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        ),
    )
