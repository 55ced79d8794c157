"""Serves AWS's Security Token Service (STS), which tells the SDKs their account and role, and lets them assume any.

Roles carry no rights here. AssumeRole gives temporary credentials that have the rights of the caller's lasting key,
which is the one that the service has stored.
"""

import re
import time
from dataclasses import dataclass
from functools import cached_property

from trainshed.model.account import ACCOUNT
from trainshed.protocol.signatures import temporary_keys
from trainshed.protocol.signatures import verify as sigv4
from trainshed.protocol.signatures.temporary_keys import RoleSession
from trainshed.service.access import Access
from trainshed.store.keys import Keys
from trainshed.wire.http import auth, query
from trainshed.wire.http.call import Call, Route
from trainshed.wire.http.errors import AwsError
from trainshed.wire.http.xml import iso_time
from trainshed.wire.identity.iam import ROLE_NAME, role_id

MIN_SESSION_S = 900
DEFAULT_SESSION_S = 3600
MAX_SESSION_S = 12 * 3600

# As in `arn:aws:iam::123456789012:role/some/path/Name`. The group is the name, without the path.
_ROLE_ARN = re.compile(r"arn:aws[a-z-]*:iam::\d{12}:role/(?:[!-~]{1,510}/)?([\w+=,.@-]{1,64})", re.ASCII)
_SESSION_NAME = re.compile(r"[\w+=,.@-]{2,64}", re.ASCII)


@dataclass
class StsApi:
    """Says who the caller is, and gives out a role's credentials."""

    keys: Keys

    @cached_property
    def operations(self) -> dict[str, tuple[Access, query.Action]]:
        """Each operation's access class and handler, by its name."""
        return {
            "GetCallerIdentity": (Access.ANY_KEY, self._get_caller_identity),
            # Any key may call it, since the new credentials have only the caller's rights.
            "AssumeRole": (Access.ANY_KEY, self._assume_role),
        }

    def route(self, call: Call) -> Route:
        return query.route(
            call, self.operations, service="sts", namespace="https://sts.amazonaws.com/doc/2011-06-15/"
        )

    def _get_caller_identity(self, call: Call, _form: query.Form) -> dict[str, str]:
        # The SDK's get_execution_role() accepts no identity but an assumed role.
        if session := _callers_session(call):
            user = _assumed_role_user(session.role_name, session.session_name)
        else:
            user = _assumed_role_user(ROLE_NAME, call.key.name)
        return {"Arn": user["Arn"], "UserId": user["AssumedRoleId"], "Account": ACCOUNT}

    def _assume_role(self, call: Call, form: query.Form) -> dict[str, object]:
        role = _ROLE_ARN.fullmatch(form.get("RoleArn", ""))
        if role is None:
            raise AwsError("ValidationError", f"RoleArn must look like arn:aws:iam::{ACCOUNT}:role/NAME.")
        role_name = role[1]
        session_name = form.get("RoleSessionName", "")
        if not _SESSION_NAME.fullmatch(session_name):
            raise AwsError(
                "ValidationError", "RoleSessionName must be 2 to 64 letters, digits or any of +=,.@_-"
            )
        if form.get("Policy") or "PolicyArns.member.1.arn" in form:
            raise AwsError(
                "ValidationError",
                "trainshed does not apply session policies, so the credentials would have more rights than you"
                " asked for. Leave Policy and PolicyArns out, or use `trainshed keys create --read-only`.",
            )

        expires_at = int(time.time()) + _duration_s(form)
        if callers_session := _callers_session(call):
            expires_at = min(expires_at, callers_session.expires_at)
        session = RoleSession(role_name, session_name, expires_at)
        # The new secret derives from the stored one. `call.key` has a temporary secret if the caller is in a role.
        lasting = self.keys.find(call.key.access_key_id)
        # The stored key may have been removed or replaced since the request's signature was checked.
        if lasting is None or call.key.secret != auth.secret_for(lasting, callers_session):
            raise AwsError("InvalidClientTokenId", "The key was revoked during the request.", 403)
        credentials = {
            "AccessKeyId": temporary_keys.temporary_id(lasting.access_key_id),
            "SecretAccessKey": temporary_keys.temporary_secret(lasting.secret, session),
            "SessionToken": session.token,
            "Expiration": iso_time(expires_at),
        }
        return {"Credentials": credentials, "AssumedRoleUser": _assumed_role_user(role_name, session_name)}


def _duration_s(form: query.Form) -> int:
    asked = form.get("DurationSeconds", str(DEFAULT_SESSION_S))
    if not re.fullmatch("[0-9]{1,9}", asked) or not MIN_SESSION_S <= int(asked) <= MAX_SESSION_S:
        raise AwsError("ValidationError", f"DurationSeconds must be from {MIN_SESSION_S} to {MAX_SESSION_S}.")
    return int(asked)


def _callers_session(call: Call) -> RoleSession | None:
    """Return the role's session whose credentials signed the request, or None if a lasting key signed it."""
    claim = sigv4.read_claim(auth.message_of(call.request))
    return auth.role_session_of(claim) if claim else None


def _assumed_role_user(role_name: str, session_name: str) -> dict[str, str]:
    return {
        "Arn": f"arn:aws:sts::{ACCOUNT}:assumed-role/{role_name}/{session_name}",
        "AssumedRoleId": f"{role_id(role_name)}:{session_name}",
    }
