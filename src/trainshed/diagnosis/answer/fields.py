"""Finds the names, numbers and places in a log that a fix can use. `wording.py` asks for them by name.

A rule describes one known failure: a pattern for its error, a summary and a fix. A field is a name in braces in the
summary or the fix. For example, if the log has "batch_size=64", then `{batch_size}` is "64" and `{half_batch_size}` is
"32". A field's value comes from the first of these that has it:

1. What the caller gives, such as the named groups of the rule's pattern, and `message`, the error's text.
2. The traceback, in `traceback_fields.py`.
3. Other fields, in `Fields._from_other_fields`. Those that are parsed out of `message` are in `message_fields.py`.
4. A search of the whole log, in `log_fields.py`.

A sentence with a field that has no value is left out of the fix. So some fields, such as `type_error`, serve mainly to
switch a sentence on.
"""

import functools
import posixpath
from collections.abc import Sequence
from typing import Literal

from trainshed.diagnosis.answer.log_fields import installed_version, search_log
from trainshed.diagnosis.answer.message_fields import gpu_memory_of_others, own_advice
from trainshed.diagnosis.answer.traceback_fields import fields_of_traceback
from trainshed.diagnosis.names import package_of
from trainshed.diagnosis.text.lines import Line
from trainshed.model.diagnosis import Frame

# Names that projects give to their own modules.
_OWN_NAMES = frozenset(
    """
    src lib libs utils util common core config configs data dataset model models modules network
    networks nets scripts tools train trainer training helpers layers losses custom main
    """.split()  # noqa: SIM905
)
# Packages that many training scripts import.
_PUBLIC_NAMES = frozenset(
    """
    torch torchvision torchaudio tensorflow keras jax flax numpy pandas scipy matplotlib seaborn tqdm
    transformers datasets accelerate peft trl deepspeed lightning wandb tensorboard tensorboardX timm einops
    xgboost lightgbm joblib h5py nltk gym gymnasium omegaconf boto3 requests evaluate torchmetrics
    """.split()  # noqa: SIM905
)


class Fields:
    """The fields of one failure, each worked out only when a sentence asks for it."""

    def __init__(
        self, given: dict[str, str], users_last: Frame | None, frames: Sequence[Frame], lines: Sequence[Line]
    ) -> None:
        """Take the fields that are known already, which are `given`, and add those of the traceback.

        `frames` are the traceback's steps, and `users_last` is the last of them that is in the user's own code.
        `lines` are the whole log.
        """
        self._lines = lines
        self._users_file = users_last.file if users_last else ""
        # The fields so far, to which `get` adds. An empty text means that the field is known to have no value.
        self._values = fields_of_traceback(users_last, frames)
        self._values |= {name: text for name, text in given.items() if text}

    def get(self, name: str) -> str | None:
        """Return a field's value, or None if the log does not supply it."""
        if name not in self._values:
            self._values[name] = self._from_other_fields(name) or search_log(name, lambda: self._text) or ""
        return self._values[name] or None

    @functools.cached_property
    def _text(self) -> str:
        return "\n".join(line.text for line in self._lines)

    def _from_other_fields(self, name: str) -> str | None:
        """Return a field that follows from others, or None. Each of the three methods knows its own names."""
        return self._about_module(name) or self._from_message(name) or self._computed(name)

    def _about_module(self, name: str) -> str | None:
        """Return a field about the `module` that the rule's pattern has found, such as sklearn.svm, or None."""
        if name == "package" and (module := self.get("module")):
            top_module = module.partition(".")[0]
            return package_of(top_module) or top_module  # As pip knows it, such as scikit-learn.
        if name == "own_module" and (module := self.get("module")):
            return module if self._origin(module) == "own" else None
        if name == "any_module" and (module := self.get("module")):  # It may be the user's or a package's.
            return module if self._origin(module) == "unclear" else None
        if name == "package_version" and (package := self.get("package")):
            return installed_version(package, self._text)
        if name == "importer":  # The last library in the traceback, other than the package in question.
            libraries = self._values["libraries"].split()  # The package of each frame that is in one.
            others = [each for each in libraries if each != self.get("package")]
            return others[-1] if others else None
        return None

    def _origin(self, module: str) -> Literal["own", "public", "unclear"]:
        """Return whether a module looks like the user's own, or like a public package's."""
        top_module = module.partition(".")[0]
        if top_module in _OWN_NAMES or f"/{top_module}/" in self._users_file:
            return "own"
        if top_module in _PUBLIC_NAMES or package_of(top_module):
            return "public"
        if self.get("library"):  # It was a library, and not the user's code, that wanted the module.
            return "public"
        return "unclear"

    def _from_message(self, name: str) -> str | None:
        """Return a field that the error's text gives, or None."""
        message = self._values.get("message", "")
        if name == "held_by_others":
            return gpu_memory_of_others(message)
        if name == "own_advice":
            return own_advice(message)
        if name == "type_error" and message.startswith("TypeError"):
            return "TypeError"
        return None

    def _computed(self, name: str) -> str | None:
        """Return a field that is computed from one other, or None.

        `batch_size` and `workers` may stand anywhere in the log. The rule's pattern finds `path`, `port` and
        `versions`.
        """
        if name == "half_batch_size":
            return self._half_of("batch_size")
        if name == "half_workers":
            return self._half_of("workers")
        if name == "single_batch" and self.get("batch_size") == "1":
            return "1"
        if name == "folder" and (path := self.get("path")):
            return posixpath.dirname(path)
        if name == "next_port" and (port := self.get("port")):
            return str(int(port) + 1)
        if name == "newest_version" and (versions := self.get("versions")):  # Such as "1.0, 1.1, 2.0".
            return versions.split(", ")[-1]
        return None

    def _half_of(self, name: str) -> str | None:
        """Return half of a field's number, or None if it has no value or is too small to halve."""
        number = int(self.get(name) or 0)
        return str(number // 2) if number > 1 else None
