"""Finds the names, numbers and places in a log that a fix can use. `wording.py` asks for them by name.

A field is a name in braces in a rule's summary or fix. For example, if the log has "batch_size=64", then
`{batch_size}` is "64" and `{half_batch_size}` is "32". A field's value comes from the first of these that
has it: what the caller gives (such as the named groups of the rule's pattern), the traceback, other fields,
or a search of the whole log. A sentence with a field that has no value is left out of the fix, so some
fields, such as `type_error`, serve mainly to switch a sentence on.
"""

import functools
import posixpath
import re
from collections.abc import Sequence

from trainshed.diagnosis.evidence.tracebacks import place_of, users_frame
from trainshed.diagnosis.names import package_of
from trainshed.diagnosis.text.lines import Line
from trainshed.model.diagnosis import Frame

# What stands between a setting's name and its value: =, :, a row of dots or a space, with any quotes.
_IS = r"[\"']? *(?:[=:]|\.{3,}| ) *[\"']?"
# Fields that may stand anywhere in the log. Each named group is a field. The first pattern that has the group and
# matches gives the value, from its last match, so the order counts.
_ANYWHERE = (
    # The batch size for one GPU, as in `per_device_train_batch_size=8`, is preferred to the general one below.
    r"(?P<batch_setting>per_device_train_batch_size|(?:train_)?micro[_-]batch[_-]size(?:_per_gpu)?)"
    + _IS
    + r"(?P<batch_size>\d{1,6})\b",
    # `--batch-size 64` or `train_batch_size: 64`. The lookbehind refuses longer names, such as eval_batch_size.
    r"(?<![\w-])-{0,2}(?P<batch_setting>(?:train[_-])?batch[_-]?size)" + _IS + r"(?P<batch_size>\d{1,6})\b",
    r"(?P<workers_setting>(?:dataloader_)?num[_-]workers)" + _IS + r"(?P<workers>\d{1,3})\b",
    # Slurm's job id, as in `*** JOB 123 ON gpu1 CANCELLED` or `SLURM_JOB_ID=123`.
    r"(?:\*\*\* (?:JOB|STEP) |StepId=|SLURM_JOB_?ID[=: ]+|Job ID:? )(?P<job_id>\d+)",
    # Slurm's node, as in `*** JOB 123 ON gpu1 CANCELLED` or `srun: error: gpu1: task 0`.
    r"(?:\*\*\* (?:JOB|STEP) \S+ ON |srun: error: )(?P<node>[\w.-]+)(?: CANCELLED|: task)",
    # A SageMaker job's name, of at most 63 characters, as in `Creating training-job with name: my-job`.
    r"(?:for Training job |training-job with name: |\"job_name\": ?\"|TrainingJob ?Name\W+)"
    r"(?P<job_name>[A-Za-z0-9-]{1,63})",
    r"(?P<instance_type>\bml\.[a-z]\w+\.\d*x?large)",
    (
        # The shell lacks conda or `source`, or conda is not set up for it.
        r"(?P<activation_error>conda: (?:command )?not found|source: not found|Run 'conda init'|CommandNotFoundError"
        # The environment is missing.
        r"|\S*activate: No such file|EnvironmentNameNotFound|Could not find conda environment"
        r"|module\(s\) are unknown|Unable to locate a modulefile)"  # A cluster's `module load` failed.
    ),
    (
        # A native stack frame's number (`[ 3]`, `3` or `frame #3:`), after an optional word such as a host's name.
        r"(?m)^(?:\S+ )?(?:\[ ?\d+\]|\d+|frame #\d+:) "
        r"[^\n]*?/"  # The folder of its library.
        # These libraries are in most crashes' stacks, and are seldom the cause.
        r"(?!libc[.-]|libpthread|libpython|libucs|libstdc|libc10\.)"
        r"(?P<native_library>lib[\w+-]+\.so)"  # As in `frame #3: f (/usr/lib/libnccl.so.2)`.
    ),
    # tqdm's bar, when an hour or more is left, as in `| 5/90 [10:00<2:50:00`.
    r"\| *\d+/\d+ \[[\d:]+<(?P<time_left>\d+:\d\d:\d\d)",
    r"usage: (?P<setup_script>setup\.py) \[global_opts\]",
    r"\[pod/(?P<pod>[\w.-]+)",
    # torchrun's `failed (exitcode: 1) local_rank: 0`.
    r"failed \(exitcode: -?\d+\) local_rank: (?P<failed_rank>\d+)",
    # Such as `Epoch 3/10` or `step=200`. The lookbehind refuses Slurm's `*** STEP 123`.
    r"(?i)(?<!\*\*\* )\b(?P<progress>(?:epoch|step|iter|iteration)[\s:=#\[]{1,8}\d+(?: ?/ ?\d+)?)\b",
    # As in `Saving model checkpoint to out/step-500`. The path must have a slash.
    r"(?i)\bsav(?:ed|ing) (?:\w+ ){0,3}(?:checkpoint|state) (?:to|at|in):? (?P<checkpoint>[\w.~-]*/[\w./=-]+)",
    # The Python environment and its version, as in `/opt/conda/lib/python3.11/site-packages/`.
    r"(?P<environment>/[\w./+@-]+?)/lib(?:64)?/python(?P<python>3\.\d+)/site-packages/",
    r"/python(?P<python>3\.\d+)\b",
)
# What the job was doing, by the frames of its traceback. Each is a field too. The patterns are searched for in each
# frame's FILE:FUNCTION.
_STAGES = {
    "loading_call": r":(?:from_pretrained|_apply|load_state_dict|load_checkpoint|load_model)$",
    "optimizer_call": r"optim[/\\].*:(?:_init_group|_multi_tensor_\w+|_single_tensor_\w+)$"
    r"|:initialize_optimizer_states$",
    "evaluation_call": r":_?(?:evaluat|validat|predict|eval_|val_)\w*$",
}
# What the failing line does, by its source code. Each is a field too, with the words that matched.
_IN_SOURCE = {
    "confusion_matrix": r"\bconfusion_matrix(?=\()",
    # `env.step(action)`
    "environment_call": r"\w*env\w*\.(?:step|reset)(?=\()",
    # The right side of `n, c = x.shape` or `n, c = x.size()`.
    "unpacked_shape": r"(?<== )[\w.]+\.(?:shape|size\(\))$",
    "unpacked_split": r"\.split(?=\()",
    # `loader` in `for x, y in loader:`.
    "looped_over": r"(?<= in )[^:]+(?=:$)",
}
_GIB_IN = {"bytes": 2**-30, "KiB": 2**-20, "MiB": 2**-10, "GiB": 1}
# Other processes are worth naming when they hold more than this share of a GPU.
_SHARE_OF_OTHERS = 0.3
# Names that projects give to their own modules.
_OWN_NAMES = frozenset(
    re.split(
        " ",
        "src lib libs utils util common core config configs data dataset model models modules network "
        "networks nets scripts tools train trainer training helpers layers losses custom main",
    )
)
# Packages that many training scripts import.
_PUBLIC_NAMES = frozenset(
    re.split(
        " ",
        "torch torchvision torchaudio tensorflow keras jax flax numpy pandas scipy matplotlib seaborn tqdm "
        "transformers datasets accelerate peft trl deepspeed lightning wandb tensorboard tensorboardX timm einops "
        "xgboost lightgbm joblib h5py nltk gym gymnasium omegaconf boto3 requests evaluate torchmetrics",
    )
)
# A sentence of an error's message that tells the user what to do.
_ADVICE = re.compile(
    r"[.:,!;] +"  # The end of the clause before it, as in `Bad shape. Try a smaller batch.`
    # "Please", unless it only sends the user elsewhere.
    r"((?:[Pp]lease (?!report|open|file|see|refer|contact)"
    r"|Use |Try |Set |Pass |Call |Consider |Make sure "  # Other words that open advice.
    r"|Either |Specify "
    r"|You (?:should|need|must|have to|can|may want|might want) |To (?:fix|avoid|use) )"
    r".{5,190}?)"  # The rest of the sentence. One that is very short or long is not worth quoting.
    # A full stop that ends a sentence, unlike that in torch.load, or else the end of the message.
    r"(?:\.(?: |$)|$)"
)
# Source code that writes a file.
_WRITES = re.compile(
    # Such as `torch.save(` or `frame.to_csv(`.
    r"\bsave\w*\(|\.to_(?:csv|json|pickle|parquet)\(|imwrite|FileHandler"
    r"""|, *(?:mode=)?['"][wa][bt+]*['"]"""  # The mode in `open(path, "wb")`.
)
_PACKAGE_FOLDER = re.compile(r"(?:site|dist)-packages[/\\](\w+)")
# Frames in these only pass a call on.
_GO_BETWEENS = ("wrapt", "decorator", "typing_extensions", "six", "pkg_resources", "_distutils_hack")


class Fields:
    """The fields of one failure, each worked out only when a sentence asks for it."""

    def __init__(
        self, given: dict[str, str], frame: Frame | None, frames: Sequence[Frame], lines: Sequence[Line]
    ) -> None:
        """`given` are the fields known already, `frame` is the user's last frame, and `frames` is the
        whole traceback.
        """
        self._lines = lines
        self._users_file = frame.file if frame else ""
        self._values = _of_traceback(frame, frames) | {name: text for name, text in given.items() if text}

    def get(self, name: str) -> str | None:
        """Return a field's value, or None if the log does not supply it."""
        if name not in self._values:
            self._values[name] = self._from_other_fields(name) or self._from_log(name) or ""
        return self._values[name] or None

    @functools.cached_property
    def _text(self) -> str:
        return "\n".join(line.text for line in self._lines)

    def _from_other_fields(self, name: str) -> str | None:
        """Return a field that follows from others, or None.

        `message` is the error's text. `module`, `path`, `port` and `versions` come from groups of a rule's pattern.
        """
        if name == "package" and (module := self.get("module")):
            return _package(module.partition(".")[0])
        if name in ("own_module", "any_module") and (module := self.get("module")):
            # `own_module` is set if the module looks like the user's, and `any_module` if that is unclear.
            # Neither is set for a public package's module.
            origin = self._origin(module.partition(".")[0])
            return module if name == f"{origin}_module" else None
        if name == "package_version" and (package := self.get("package")):
            return self._installed_version(package)
        if name == "importer":  # The last library in the traceback, other than the package in question.
            others = [each for each in self._values["libraries"].split() if each != self.get("package")]
            return others[-1] if others else None
        if name == "half_batch_size" and int(self.get("batch_size") or 0) > 1:
            return str(int(self._values["batch_size"]) // 2)
        if name == "half_workers" and int(self.get("workers") or 0) > 1:
            return str(int(self._values["workers"]) // 2)
        if name == "single_batch" and self.get("batch_size") == "1":
            return "1"
        if name == "held_by_others":
            return _gpu_memory_of_others(self._values.get("message", ""))
        if name == "folder" and (path := self.get("path")):
            return posixpath.dirname(path)
        if name == "own_advice" and (advice := _ADVICE.search(self._values.get("message", ""))):
            return advice[1]  # What the error's own message tells the user to do.
        if name == "type_error" and self._values.get("message", "").startswith("TypeError"):
            return "TypeError"
        if name == "next_port" and (port := self.get("port")):
            return str(int(port) + 1)
        if name == "newest_version" and (versions := self.get("versions")):
            return versions.split(", ")[-1]
        return None

    def _from_log(self, name: str) -> str | None:
        """Return a field that one of the `_ANYWHERE` patterns finds in the log, or None."""
        for pattern in _ANYWHERE:
            has_group = f"<{name}>" in pattern
            if has_group and (matches := list(re.finditer(pattern, self._text))):
                # A native stack has the crashed call first.
                return matches[0 if name == "native_library" else -1][name]
        return None

    def _origin(self, module: str) -> str:
        """Return whether a module looks like the user's "own", a "public" package's, or "any" of the two."""
        if module in _OWN_NAMES or f"/{module}/" in self._users_file:
            return "own"
        if module in _PUBLIC_NAMES or package_of(module) or self.get("library"):
            return "public"
        return "any"

    def _installed_version(self, package: str) -> str | None:
        """Return the version that pip's lines last gave for a package."""
        # pip may spell the name with any of -, _ and a dot.
        name = re.sub(r"[\W_]", "[-_.]", package)
        # `Successfully installed six-1.16 numpy-2.1`, or `already satisfied: numpy in /lib (2.1)`. Each of the two
        # has its own group for the version, and the other group is empty.
        pattern = rf"(?i)Successfully installed (?:\S+ )*?{name}-(\d\S*)|already satisfied: {name}[ <>=].*\((\d\S*)\)"
        found = re.findall(pattern, self._text)
        return "".join(found[-1]) if found else None


def library_of(frame: Frame) -> str | None:
    """Return the installed package that a frame is in, by the name that pip knows."""
    folder = _PACKAGE_FOLDER.search(frame.file)
    return _package(folder[1]) if folder and folder[1] not in _GO_BETWEENS else None


def _package(module: str) -> str:
    return package_of(module) or module


def _place(frame: Frame) -> str:
    """Return a frame's line, with no more of its path than tells the file apart."""
    path = re.split(r"-packages[/\\]|/opt/ml/code/", frame.file)[-1]
    if path == frame.file and path.count("/") > 2:
        path = "/".join(path.split("/")[-2:])
    return f"{path}, line {frame.line}"


def _of_traceback(frame: Frame | None, frames: Sequence[Frame]) -> dict[str, str]:
    """Return the fields that a traceback gives. `frames` is the whole of it, and `frame` is the user's last frame.

    A place reads like "train.py, line 7", and a source is the code on such a line.

    - `place` and `source` are those of the user's frame. If that line raises, it has no `source`, but is the
      `raising_place`, and `caller` is the user's frame before it. If it writes a file, it is the `writing_place`.
    - `last_source` and `last_function` are those of the very last frame.
    - If the very last frame is not the user's, it also gives `last_place` and `library_source`, and `library` is
      the last of the `libraries`, the installed packages in the traceback.
    """
    # torch.nn.Module raises every missing attribute in `__getattr__`, but the fault is its caller's.
    if len(frames) > 1 and frames[-1].function == "__getattr__" and frames[-1] != frame:
        frames = frames[:-1]
    libraries = [library for each in frames if (library := library_of(each))]
    values = {"libraries": " ".join(libraries)}
    if frame:
        values["place"] = _place(frame)
        if frame.source.startswith("raise "):
            caller = users_frame(frames[: frames.index(frame)]) if frame in frames else None
            values["raising_place"] = _place(frame)
            values["caller"] = _place(caller) if caller else ""
        else:
            values["source"] = frame.source
        if _WRITES.search(frame.source):
            values["writing_place"] = _place(frame)
    if frames and frames[-1] != frame:
        values["last_place"] = _place(frames[-1])
        if libraries:
            values["library"] = libraries[-1]
        values["library_source"] = frames[-1].source
    if frames:
        values["last_source"] = frames[-1].source
        values["last_function"] = frames[-1].function
        for name, pattern in _IN_SOURCE.items():
            found = re.search(pattern, frames[-1].source)
            values[name] = found[0] if found else ""
    for name, pattern in _STAGES.items():
        calls = [each.function for each in frames if re.search(pattern, place_of(each))]
        values[name] = f"in {calls[0]}" if calls else ""
    return values


def _gpu_memory_of_others(message: str) -> str | None:
    """Return how much of the GPU others hold, from PyTorch's out-of-memory message, if that is much."""

    def gib(pattern: str) -> float | None:
        """Return the size in GiB that the message gives where the pattern has `{}`."""
        found = re.search(pattern.format(rf"(\d+(?:\.\d+)?) ({'|'.join(_GIB_IN)})"), message)
        return float(found[1]) * _GIB_IN[found[2]] if found else None

    total = gib("total capac\\w+ of {}") or gib("{} total capacity")
    free = gib("{} (?:is )?free")
    own = gib("this process has {}") or gib("{} reserved in total")
    allocated = gib("{} is allocated by PyTorch")
    if own is None and allocated is not None:
        own = allocated + (gib("{} is reserved by PyTorch") or 0)
    if total is None or free is None or own is None or total - free - own < total * _SHARE_OF_OTHERS:
        return None
    return f"{total - free - own:.1f} GiB"
