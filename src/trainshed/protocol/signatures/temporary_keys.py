"""The credentials that AssumeRole gives out. Nothing is stored: each request derives them anew.

AssumeRole is the operation of AWS's STS that gives out temporary credentials: an id, a secret and a session
token. Here they are a second way to sign as the lasting key, the stored access key that called AssumeRole, so
they have its rights and no others. Their secret is computed from that key's secret and their session token, so
a changed token or a revoked key matches nothing.
"""

import base64
import hmac

import msgspec

_ID_SUFFIX = "TEMP"
_LASTING_ID_LENGTH = 20
_SECRET_LENGTH = 40  # As long as AWS's secret access keys.


class RoleSession(msgspec.Struct, frozen=True, array_like=True):
    """What a session token says: the role that was assumed, and until when."""

    role_name: str
    session_name: str
    expires_at: int

    @property
    def token(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode()


def temporary_id(access_key_id: str) -> str:
    return access_key_id + _ID_SUFFIX


def temporary_secret(secret: str, session: RoleSession) -> str:
    digest = hmac.new(secret.encode(), f"role session {session.token}".encode(), "sha256").hexdigest()
    return digest[:_SECRET_LENGTH]


def lasting_id(access_key_id: str) -> str | None:
    """Return the id of the key that a temporary one came from, or None if this one is not temporary."""
    # By position, since a lasting id may happen to end in the suffix.
    if access_key_id[_LASTING_ID_LENGTH:] == _ID_SUFFIX:
        return access_key_id[:_LASTING_ID_LENGTH]
    return None


def read_token(token: str) -> RoleSession | None:
    """Return what a session token says, or None if it is no token.

    Anyone can write a token, so trust it only once the request's signature has been checked.
    """
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(token), type=RoleSession)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
