"""Which of the user's environment variables a job inherits.

A job gets only the variables that match PASSED_VARIABLES, such as those for pip and for proxies. They come
from its caller, who is the user that submitted it. If the caller is another person or on another machine, the
caller's paths and proxies would be wrong here, so the job gets this machine's instead.
"""

import re
from collections.abc import Iterable, Mapping
from fnmatch import translate
from functools import lru_cache

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
PROXY_VARIABLES = (*_PROXIES, *map(str.lower, _PROXIES))
CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
)
# These name files that a job's programs open, so the sandbox makes those files visible to the job.
READ_BY_JOBS = (
    *CERTIFICATE_VARIABLES,
    "PIP_CERT",
    "PIP_CLIENT_CERT",
    "PIP_CONSTRAINT",
    "LD_LIBRARY_PATH",
)
# These tell the agent where the user's Hugging Face login and downloads are. Inside the job, they are set to
# the job's own paths.
HUGGING_FACE_PATHS = ("HF_HOME", "HF_HUB_CACHE", "HF_TOKEN_PATH")
# Their values name files or hardware, so they mean nothing on another machine.
MACHINES_OWN = (
    *READ_BY_JOBS,
    *HUGGING_FACE_PATHS,
    "PIP_CONFIG_FILE",
    "PIP_CACHE_DIR",
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
)
# Shell patterns for the variables that a job inherits.
PASSED_VARIABLES = (
    "PIP_*",
    "UV_INDEX*",
    "UV_DEFAULT_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_NO_INDEX",
    "UV_OFFLINE",
    "UV_NATIVE_TLS",
    "UV_SYSTEM_CERTS",
    "UV_PYTHON_DOWNLOADS",
    "UV_PYTHON_INSTALL_MIRROR",
    "HF_TOKEN",
    "HF_ENDPOINT",
    "HF_HUB_D*",  # Such as HF_HUB_DOWNLOAD_TIMEOUT.
    "HF_HUB_E*",  # Such as HF_HUB_ETAG_TIMEOUT.
    "HF_HUB_OFFLINE",
    *PROXY_VARIABLES,
    *MACHINES_OWN,
)
# These belong to the machine's owner, so `shared_variables` never has them.
_PERSONAL = ("HF_TOKEN", *HUGGING_FACE_PATHS)
# Shell patterns for the variables that hold a login to a package index.
_LOGINS = ("UV_INDEX_*_USERNAME", "UV_INDEX_*_PASSWORD", "PIP_CLIENT_CERT")
_LOGIN_IN_URL = re.compile(r"(?<=://)[^\s/]*@")
_LOGIN_IN_BARE_PROXY = re.compile(r"^[^\s/]*@")  # As in me:secret@proxy:3128.


def passed_variables(variables: Mapping[str, str], extra_patterns: Iterable[str] = ()) -> dict[str, str]:
    """Return those of the variables that a job may inherit."""
    passed = _any_of((*PASSED_VARIABLES, *extra_patterns))
    return {name: variables[name] for name in variables if passed.match(name)}


def other_callers_variables(
    from_caller: Mapping[str, str], from_machine: Mapping[str, str], *, with_passwords: bool
) -> dict[str, str]:
    """Return the variables for a caller who is somebody else, or somewhere else.

    They are this machine's shared variables, overlaid with those of the caller's that hold on any machine.
    `with_passwords` keeps the logins in this machine's variables.
    """
    not_portable = (*MACHINES_OWN, *PROXY_VARIABLES)
    portable = {name: value for name, value in from_caller.items() if name not in not_portable}
    return shared_variables(from_machine, with_passwords=with_passwords) | portable


def shared_variables(from_machine: Mapping[str, str], *, with_passwords: bool) -> dict[str, str]:
    """Return this machine's network settings, such as its proxy and package index, but not its owner's tokens."""
    shared = {name: value for name, value in passed_variables(from_machine).items() if name not in _PERSONAL}
    if with_passwords:
        return shared
    return {name: without_logins(value) for name, value in shared.items() if not _any_of(_LOGINS).match(name)}


def without_logins(value: str) -> str:
    """Remove the user and the password from each URL in the value. A token may stand in the user's place."""
    return _LOGIN_IN_BARE_PROXY.sub("", _LOGIN_IN_URL.sub("", value))


@lru_cache(maxsize=8)
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """Return a regex that matches what any of the shell patterns does."""
    return re.compile("|".join(map(translate, patterns)))
