"""Makes a job see only its own GPUs: in /dev, in CUDA, and in `nvidia-smi`.

The scripts with which an SDK starts the user's code count the lines of `nvidia-smi -L` to learn how many GPUs
there are. So `write_smi` gives the job a shell script of that name, which lists only the job's GPUs.
"""

import glob
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from trainshed.model.plans.plan import Gpu

# The job's `nvidia-smi`. It calls the real one with `--id` set to the job's GPUs. If the arguments have an `-i` or
# `--id` of their own, that is taken out, and its numbers count among the job's GPUs. `_smi_script` fills in
# {real}, the real program; {listing}, a command that prints the job's GPUs; {everything}, all their UUIDs; and
# {choices}, a case for each GPU that turns its number or UUID into its UUID. Doubled braces are the shell's own.
#
# The script has three steps. It answers -L itself, and passes on help and subcommands unchanged. It then shifts each
# argument off and appends it again, except an id, which goes into `wanted`. Last, it turns each wanted id into a
# UUID. For an unknown id it exits with 6, as the real program does.
_SMI = """case "${{1:-}}" in
  -L|--list-gpus) exec {listing} ;;
  -h|--help*|--version|[a-z]*) exec {real} "$@" ;;
esac
wanted={everything} takes_id=
for word do
  shift
  case "$takes_id$word" in
    -i|--id) takes_id=--id= ;;
    --id=*) wanted=${{word#--id=}} takes_id= ;;
    *) set -- "$@" "$word" ;;
  esac
done
ids=
for id in $(echo "$wanted" | tr , ' '); do
  case "$id" in
{choices}
    *) echo 'No devices were found'; exit 6 ;;
  esac
done
exec {real} --id="${{ids#,}}" "$@\""""


def others_devices(gpus: Sequence[Gpu]) -> list[str]:
    """Return the device files of the GPUs that are not the job's, for its sandbox to leave out."""
    if not all(gpu.device or gpu.fake for gpu in gpus):
        return []  # We cannot tell which files the job needs.
    return sorted(set(glob.glob("/dev/nvidia[0-9]*")) - {gpu.device for gpu in gpus})


def gpu_variables(gpus: Sequence[Gpu], requested: str | None, *, sandboxed: bool) -> dict[str, str]:
    """Return the variables that show CUDA the job's GPUs.

    `requested` is the request's own CUDA_VISIBLE_DEVICES. It counts the job's GPUs from 0, as on an instance.
    """
    names = _cuda_names(gpus, are_alone=sandboxed and all(gpu.device for gpu in gpus))
    if requested is not None:
        chosen = []
        for word in requested.replace(" ", "").split(","):
            if not word.isdecimal() or int(word) >= len(names):
                break  # As CUDA does.
            chosen.append(names[int(word)])
        names = chosen
    return {"CUDA_VISIBLE_DEVICES": ",".join(names), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def _cuda_names(gpus: Sequence[Gpu], *, are_alone: bool) -> list[str]:
    """Return what CUDA calls these GPUs. `are_alone` says that it can open no others, and so counts from 0.

    Numbers are preferred, since some libraries cannot parse a UUID.
    """
    if are_alone and not any(is_mig(gpu) for gpu in gpus):
        return [str(number) for number in range(len(gpus))]
    # `by_uuid` marks a GPU whose index may not be CUDA's number for it.
    return [gpu.uuid if gpu.by_uuid else str(gpu.index) for gpu in gpus]


def is_mig(gpu: Gpu) -> bool:
    """Return whether it is a MIG device: a slice of a GPU that NVIDIA's Multi-Instance GPU has divided."""
    return gpu.uuid.startswith("MIG-")


def write_smi(folder: Path, gpus: Sequence[Gpu], search_path: str) -> bool:
    """Put an `nvidia-smi` in the folder, unless the job has no GPU and the machine no such program.

    Return whether it was written. The real program is looked for on `search_path`.
    """
    real = shutil.which("nvidia-smi", path=search_path)
    if not gpus and not real:
        return False
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{_smi_script(real, gpus)}\n")
    (folder / "nvidia-smi").chmod(0o755)
    return True


def _smi_script(real: str | None, gpus: Sequence[Gpu]) -> str:
    if not gpus:
        return "echo 'No devices were found'; exit 6"
    lines = [f"GPU {number}: {gpu.name} (UUID: {gpu.uuid})" for number, gpu in enumerate(gpus)]
    listing = shlex.join(["printf", r"%s\n", *lines])
    if real is None or gpus[0].fake:  # A fake GPU is simulated, so the real program does not know it.
        return listing
    if any(is_mig(gpu) for gpu in gpus):  # --id selects only whole GPUs.
        return f'case "${{1:-}}" in -L|--list-gpus) exec {listing} ;; esac\nexec {shlex.quote(real)} "$@"'
    choices = [f'    {number}|{gpu.uuid}) ids="$ids,{gpu.uuid}" ;;' for number, gpu in enumerate(gpus)]
    everything = ",".join(gpu.uuid for gpu in gpus)
    return _SMI.format(
        listing=listing, real=shlex.quote(real), everything=everything, choices="\n".join(choices)
    )
