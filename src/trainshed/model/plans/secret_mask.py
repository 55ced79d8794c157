"""Hides a job's secrets in what it prints, since every key may read its log."""

import re
from collections.abc import Iterable, Iterator, Mapping

from trainshed.model.jobs.spec import JobSpec

HIDDEN = "[secret]"
_SECRET_NAME = re.compile(r"(?i)(?:token|secret|password|passwd|(?:api|access|secret|private)[_-]?key)$")
# Anything shorter, or with other characters, could be a word of the log or a tokenizer's `<|endoftext|>`.
_SECRET_VALUE = re.compile(r"[^\s<>|\[\]]{16,}")
_URL_PASSWORD = re.compile(r'(?<=://)[^\s/@]+@(?:[^\s/@,"]*@)*')
# The owner's jobs read their Hugging Face login from a file, so it is known only by its form.
_HUGGING_FACE_TOKEN = r"hf_(?:[A-Za-z]{34}\b|oauth_[\w.-]{32,})"
_TELLING_CHARACTERS = 8


class SecretMask:
    def __init__(
        self, spec: JobSpec, inherited: Mapping[str, str] | None = None, keys: Iterable[str] = ()
    ) -> None:
        found = {*keys, spec.options.function_key}
        for values in (spec.hyperparameters, spec.variables, inherited or {}):
            found.update(_secrets_among(values))
        # The longest first, since one may be part of another.
        self._secrets = sorted(filter(None, found), key=len, reverse=True)
        self._encoded = [secret.encode(errors="surrogateescape") for secret in self._secrets]

    def lines(self, content: bytes) -> bytes:
        for secret in self._encoded:
            content = content.replace(secret, _stand_in(secret.endswith(b"@")).encode())
        return re.sub(_HUGGING_FACE_TOKEN.encode(), HIDDEN.encode(), content)

    def text(self, content: str) -> str:
        for secret in self._secrets:
            content = content.replace(secret, _stand_in(secret.endswith("@")))
        return re.sub(_HUGGING_FACE_TOKEN, HIDDEN, content)

    def excerpt(self, content: str) -> str:
        """For the start of a longer text, which may have been cut in the middle of a secret."""
        content = self.text(content)
        for secret in self._secrets:
            for size in range(min(len(secret), len(content)), _TELLING_CHARACTERS - 1, -1):
                if content.endswith(secret[:size]):
                    return content[:-size] + HIDDEN
        return content


def _stand_in(is_of_url: bool) -> str:
    return HIDDEN + "@" * is_of_url


def _secrets_among(values: Mapping[str, str]) -> Iterator[str]:
    for name, value in values.items():
        bare = value.strip('"')  # Estimators send hyperparameters as JSON.
        if _SECRET_NAME.search(name) and _SECRET_VALUE.fullmatch(bare):
            yield bare
        # `git@` and the like name a user and no more.
        yield from (found for found in _URL_PASSWORD.findall(value) if ":" in found or len(found) > 16)
