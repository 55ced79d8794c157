"""Hides a job's secrets in what it prints, since every access key may read its log.

A secret is a long value of a variable or hyperparameter with a name such as API_KEY, the login in a URL, a
Hugging Face token, or a key that we gave the job.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.hyperparameters import unquote_hyperparameter

HIDDEN = "[secret]"
_SECRET_NAME = re.compile(r"(?i)(?:token|secret|password|passwd|(?:api|access|secret|private)[_-]?key)$")
# A shorter value could be an ordinary word of the log. One with brackets could be a tokenizer's `<|endoftext|>`.
_SECRET_VALUE = re.compile(r"[^\s<>|\[\]]{16,}")
# Matches `user:password@` in `https://user:password@host`. The last group is for a password that contains an @.
# That group stops at a comma or a quote, which may end the URL in a list.
_URL_LOGIN = re.compile(r'(?<=://)[^\s/@]+@(?:[^\s/@,"]*@)*')
# The owner's jobs read their Hugging Face token from a file, so we can recognise it only by its form.
_HUGGING_FACE_TOKEN = r"hf_(?:[A-Za-z]{34}\b|oauth_[\w.-]{32,})"
_SHORTEST_HIDDEN_PREFIX = 8  # Fewer characters from the start of a secret give nothing away.
_LONGEST_USER_NAME = 16  # In a URL, anything longer may be a token.


class SecretMask:
    """Replaces the secrets that a job was given, and the given `keys`, in its output."""

    def __init__(
        self, spec: JobSpec, inherited: Mapping[str, str] | None = None, keys: Iterable[str] = ()
    ) -> None:
        """Collect the secrets in the request, in the variables `inherited` from the user's shell, and in `keys`."""
        found = {*keys, spec.options.function_key}  # That key signs a remote function's call, or is "".
        of_containers = [each.variables for each in spec.server.containers] if spec.server else []
        for values in (spec.hyperparameters, spec.variables, inherited or {}, *of_containers):
            found.update(_secrets_among(values))
        # The longest first, since one may be part of another.
        self._secrets = sorted(found - {""}, key=len, reverse=True)
        self._encoded = [secret.encode(errors="surrogateescape") for secret in self._secrets]

    def lines(self, content: bytes) -> bytes:
        """Return raw lines of output with each secret replaced."""
        for secret in self._encoded:
            content = content.replace(secret, _replacement(is_url_login=secret.endswith(b"@")).encode())
        return re.sub(_HUGGING_FACE_TOKEN.encode(), HIDDEN.encode(), content)

    def text(self, content: str) -> str:
        """Return the text with each secret replaced."""
        for secret in self._secrets:
            content = content.replace(secret, _replacement(is_url_login=secret.endswith("@")))
        return re.sub(_HUGGING_FACE_TOKEN, HIDDEN, content)

    def excerpt(self, content: str) -> str:
        """Return a truncated text with each secret replaced, and also a secret that the truncation has cut short."""
        content = self.text(content)
        for secret in self._secrets:
            # Look for a start of the secret at the text's end, the longest first.
            for size in range(min(len(secret), len(content)), _SHORTEST_HIDDEN_PREFIX - 1, -1):
                if content.endswith(secret[:size]):
                    return content[:-size] + HIDDEN
        return content


def _replacement(*, is_url_login: bool) -> str:
    return f"{HIDDEN}@" if is_url_login else HIDDEN


def _secrets_among(values: Mapping[str, str]) -> Iterator[str]:
    for name, value in values.items():
        bare = unquote_hyperparameter(value)
        if _SECRET_NAME.search(name) and _SECRET_VALUE.fullmatch(bare):
            yield bare
        for login in _URL_LOGIN.findall(value):
            has_password = ":" in login  # A login such as `git@` only names a user.
            may_be_token = len(login) > _LONGEST_USER_NAME
            if has_password or may_be_token:
                yield login
