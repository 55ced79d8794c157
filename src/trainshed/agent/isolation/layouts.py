"""Decides what each sandbox of a job shows and hides, and returns that as a layout for `guest.sandbox`.

A job may have several sandboxes: its own, one for each installer, and a fork server's. All get /opt/ml, a
lasting ~/.cache, and an /etc/hosts with the job's hosts. The caller adds its own mounts.

A `Bind(source, target)` shows the machine's path `source` at `target` in the sandbox. A mask (see masks.py) makes a
file or folder look empty there. The owner is the user who runs the service, and jobs of other keys see less.
"""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from trainshed.agent.isolation import hugging_face
from trainshed.agent.isolation.api import Bind, Mount
from trainshed.agent.isolation.init_process import Layout, make_layout
from trainshed.agent.isolation.masks import JOB_CACHE, Masks, installer_settings_masks
from trainshed.agent.isolation.probe import has_own_processes
from trainshed.agent.prepare.gpu_view import others_devices
from trainshed.guest.sandbox import is_private
from trainshed.model.account import OWNER_KEY_ID
from trainshed.model.plans.plan import ML_ROOT, HostPlan
from trainshed.model.plans.variables import HUGGING_FACE_PATHS, READ_BY_JOBS
from trainshed.system.home import Home


class SandboxLayouts:
    """Makes the layouts of one job's sandboxes. `folder` takes the generated files, and `ml` becomes /opt/ml."""

    def __init__(self, home: Home, folder: Path, ml: Path, plan: HostPlan) -> None:
        self._home = home
        self._plan = plan
        self._is_owners_job = plan.key_id == OWNER_KEY_ID
        # This becomes the job's ~/.cache. It lasts, so that a model is downloaded once for each key.
        self.cache = home.cache / "jobs" if self._is_owners_job else home.cache / "jobs-by-key" / plan.key_id
        self.cache.mkdir(parents=True, exist_ok=True)
        self._hugging_face = hugging_face.UsersFiles({**os.environ, **plan.passed_variables})
        self._token = folder / "hugging-face-token"
        self._has_token = self._is_owners_job and self._hugging_face.copy_token(self._token)
        self._mounts: list[Mount] = [
            Bind(ml, Path(ML_ROOT), writable=True),
            Bind(self.cache, JOB_CACHE, writable=True),
            Bind(_write_hosts(folder / "hosts", plan), Path("/etc/hosts")),
        ]
        # With systemd-resolved, this is a link into /run. That folder is private: a sandbox has its own, and not
        # the machine's. So the link's target is mounted, or the job could not look up names.
        resolver = Path("/etc/resolv.conf").resolve()
        if is_private(str(resolver)) and resolver.exists():
            self._mounts.append(Bind(resolver, resolver))

    def variables(self, *, sandboxed: bool) -> dict[str, str]:
        """Return the variables that lead Hugging Face's libraries to the job's own cache and token."""
        folder = (JOB_CACHE if sandboxed else self.cache) / "huggingface"
        own = {"HF_HOME": folder, "HF_HUB_CACHE": folder / "hub", "HF_TOKEN_PATH": folder / "token"}
        # Those that the user passed name the user's own folders, and are replaced.
        variables = {
            name: str(own[name]) for name in HUGGING_FACE_PATHS if name in self._plan.passed_variables
        }
        if self._has_token:
            variables["HF_TOKEN_PATH"] = str(own["HF_TOKEN_PATH"] if sandboxed else self._token)
        return variables

    def layout(
        self,
        root: Path,
        mounts: Sequence[Mount],
        *,
        ports: Sequence[int] | None = None,
        lasting: bool = False,
    ) -> Layout:
        """Return the layout of a sandbox with these further mounts.

        `root` is a new folder for the sandbox's own files. With `ports`, the sandbox gets a private network with
        those ports open. With `lasting`, what it writes to its overlay mounts is flushed to the disk at the end.
        """
        # Give the sandbox a /var/tmp to write in. To make one itself, it would have to rebuild the read-only /var,
        # with a mount for each entry there.
        var_tmp = root.with_name(f"{root.name}-var-tmp")
        var_tmp.mkdir(parents=True, exist_ok=True)
        wanted = [
            *self._mounts,
            Bind(var_tmp, Path("/var/tmp"), writable=True),
            *self._hugging_face_mounts(),
            *self._named_paths(),
            *mounts,
        ]
        masks_and_mounts = self._masks().apply(wanted)
        # The settings of pip and conda may hold the owner's passwords.
        if not self._plan.config.gives_passwords_to(self._plan.key_id):
            masks_and_mounts += installer_settings_masks(wanted)
        return make_layout(
            root,
            masks_and_mounts,
            host_name=self._plan.host,
            ports=ports,
            lasting=lasting,
            own_processes=has_own_processes(self._home),
            hidden_devices=others_devices(self._plan.gpus),
        )

    def _masks(self) -> Masks:
        homes = [self._home]
        if self._plan.service.home:  # A cluster's head node runs jobs beside the service's home.
            homes.append(Home(Path(self._plan.service.home)))
        tokens = [] if self._is_owners_job else [self._hugging_face.token, self._hugging_face.other_tokens]
        return Masks(homes, for_owner=self._is_owners_job, files=tokens)

    def _hugging_face_mounts(self) -> list[Mount]:
        """Give the owner's job a copy of the user's token, and link the user's downloads into the job's cache."""
        mounts: list[Mount] = []
        if self._has_token:
            mounts.append(Bind(self._token, JOB_CACHE / "huggingface" / "token", writable=True))
        downloads = self._hugging_face.downloads
        if self._is_owners_job and os.path.isdir(downloads):
            hugging_face.link_downloads(downloads, self.cache / "huggingface" / "hub")
            mounts.append(Bind(downloads, hugging_face.MOUNT_POINT))
        return mounts

    def _named_paths(self) -> Iterator[Bind]:
        """Show the paths in the user's home that the user's variables name, such as LD_LIBRARY_PATH's."""
        patterns = list(READ_BY_JOBS)
        if self._is_owners_job:
            patterns += self._plan.config.pass_environment
        for name, value in self._plan.passed_variables.items():
            if name in HUGGING_FACE_PATHS or not any(fnmatchcase(name, pattern) for pattern in patterns):
                continue
            for path in map(Path, value.split(":")):
                is_hidden = path.is_relative_to(Path.home()) and not path.is_relative_to(JOB_CACHE)
                if is_hidden and os.path.exists(path):
                    yield Bind(path, path)


def _write_hosts(path: Path, plan: HostPlan) -> Path:
    """Write the sandbox's /etc/hosts to `path`: the job's hosts, and then the machine's own entries."""
    known = Path("/etc/hosts").read_bytes() if os.path.exists("/etc/hosts") else b"127.0.0.1 localhost\n"
    addresses = plan.network.addresses or {plan.host: "127.0.0.1"}
    lines = [f"{address} {host}\n" for host, address in addresses.items()]
    # PyTorch looks up each peer's name by this IPv6 form of its address. If the form is not listed, the look-up goes
    # to the name server, which takes 10 s offline. The suffix keeps the host's plain name from resolving to IPv6.
    lines += [f"::ffff:{address} {host}-ipv6\n" for host, address in addresses.items()]
    path.write_bytes("".join(lines).encode() + known)
    return path
