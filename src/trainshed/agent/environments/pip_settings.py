"""Reads the user's pip settings, and passes them on to pip inside a job and to uv.

A job has another home folder and uv reads none of pip's files, so neither would find the user's package index
by itself. `read_pip_settings` merges the files and the variables. `pip_variables` then gives the result to
pip, and `uv_variables` and `uv_options` give it to uv.
"""

import configparser
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from trainshed.agent.environments.entries import digest
from trainshed.agent.environments.interpreter import stamp
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.variables import without_logins
from trainshed.model.record import Record

PYPI = "https://pypi.org/simple"
MACHINE_PIP_FILES = ("/etc/xdg/pip/pip.conf", "/etc/pip.conf")
CODEARTIFACT = "CA_REPOSITORY_ARN"  # On AWS, requirements come from the repository that this names.
# Options that a job must not obey. Most would have pip write outside the job's environment.
_NOT_FOR_JOBS = (
    "user",
    "target",
    "prefix",
    "root",
    "python",
    "src",
    "log",
    "cache-dir",
    "require-virtualenv",
)
# uv's variables, each with the option of pip that means the same.
_FROM_UV = {
    "UV_INDEX_URL": "index-url",
    "UV_DEFAULT_INDEX": "index-url",
    "UV_EXTRA_INDEX_URL": "extra-index-url",
    "UV_NO_INDEX": "no-index",
    "UV_OFFLINE": "no-index",
}
# These change what pip installs or trusts, and are not translated for uv.
_ONLY_FOR_PIP = (
    "no-deps",
    "no-dependencies",
    "require-hashes",
    "uploaded-prior-to",
    "prefer-binary",
    "ignore-requires-python",
    "no-build-isolation",
    "build-constraint",
    "config-settings",
)
_INDEX_NAME = re.compile(r"^[\w.-]+=")  # uv finds an index's password by the name in NAME=URL.
LOGIN_IN_URL = re.compile(r"://[^/\s]+@")  # Up to the last @, since a password may have one too.


class PipSettings(Record, frozen=True):
    """pip's settings, merged from its files and from pip's and uv's variables."""

    values: dict[str, str]  # By pip's long option names.
    variables: dict[str, str]  # The environment variables that the settings were read from.
    offline: bool = False  # reachability.py sets it when no index on the network answers, and drops those.

    def words(self, name: str) -> list[str]:
        return self.values.get(name, "").split()

    def is_on(self, name: str) -> bool:
        return self.values.get(name, "").lower() in ("1", "true", "yes", "on", "y", "t")

    @property
    def indexes(self) -> list[str]:
        if self.is_on("no-index"):
            return []
        return [self.values.get("index-url", PYPI), *self.words("extra-index-url")]

    @property
    def only_for_pip(self) -> dict[str, str]:
        """The settings that uv does not follow. With any of them, only pip installs what the user expects."""
        return {name: self.values[name] for name in _ONLY_FOR_PIP if name in self.values}

    @property
    def index_strategy(self) -> str:
        """uv's rule for a package that several indexes have.

        If the extra indexes were named in uv's variables, the first with the package wins. That keeps out a
        public package with the name of a private one. If they were named for pip, the best version on any
        wins, as with pip.
        """
        extras = self.words("extra-index-url")
        named_for_uv = _uv_indexes(self.variables)
        all_named_for_uv = bool(extras) and all(url in named_for_uv for url in extras)
        usual = "first-index" if all_named_for_uv else "unsafe-best-match"
        return self.variables.get("UV_INDEX_STRATEGY") or usual

    @property
    def first_index_wins(self) -> bool:
        """Whether the indexes have an order of trust, which uv keeps and pip would not."""
        return len(self.indexes) > 1 and self.index_strategy != "unsafe-best-match"

    @property
    def local_paths(self) -> list[str]:
        """The files and folders of this machine that the settings name."""
        named = list(self.indexes)
        for name in ("find-links", "constraint", "cert", "client-cert"):
            named += self.words(name)
        return _local_paths(named)

    @property
    def key(self) -> str:
        """A digest that changes when the same requirements might give other packages."""
        chosen = [self.values.get(name) for name in ("find-links", "pre", "no-binary", "only-binary")]
        files = _local_paths(self.words("find-links") + self.words("constraint"))
        return digest(
            self.indexes, self.index_strategy, chosen, self.only_for_pip, [stamp(path) for path in files]
        )


def read_pip_settings(
    variables: Mapping[str, str], prefix: str | None = None, *, with_passwords: bool = True
) -> PipSettings:
    """Merge pip's files and variables in pip's order. uv's variables fill what is left open.

    `prefix` is an environment whose own pip.conf counts too. Without `with_passwords`, the
    logins in this machine's files are left out.
    """
    from_files = _options_in_files(variables.get("PIP_CONFIG_FILE"), prefix, with_passwords=with_passwords)
    from_variables = {
        _option_name(name.removeprefix("PIP_")): value
        for name, value in variables.items()
        if name.startswith("PIP_") and value
    }
    values = _options_from_uv(variables) | from_files | from_variables
    # UV_INDEX does not replace the extra indexes, but goes before them.
    if added := [_INDEX_NAME.sub("", entry) for entry in variables.get("UV_INDEX", "").split()]:
        values["extra-index-url"] = " ".join([*added, *values.get("extra-index-url", "").split()])
    for name in (*_NOT_FOR_JOBS, "config-file"):
        values.pop(name, None)
    settings = PipSettings(values=values, variables=dict(variables))
    if variables.get(CODEARTIFACT):
        # The job expects private packages, whose names anyone may have taken on PyPI.
        return without_indexes(settings, (PYPI, f"{PYPI}/"))
    return settings


def _options_from_uv(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the options of pip that mean the same as uv's variables."""
    options = {
        option: _INDEX_NAME.sub("", variables[name])
        for name, option in _FROM_UV.items()
        if variables.get(name)
    }
    if links := variables.get("UV_FIND_LINKS"):
        options["find-links"] = links.replace(",", " ")
    return options


def _options_in_files(config_file: str | None, prefix: str | None, *, with_passwords: bool) -> dict[str, str]:
    """Return the options in pip's files. A later file wins, and any [install] wins over any [global]."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _config_files(config_file, prefix):
        for name, options in _read_config(path).items():
            if not with_passwords:  # The files are this machine's, and the job is somebody else's.
                options = {option: without_logins(value) for option, value in options.items()}
                options.pop("client-cert", None)
            if name in sections:
                sections[name].update(options)
    return sections["global"] | sections["install"]


def without_indexes(settings: PipSettings, unwanted: Collection[str]) -> PipSettings:
    kept = [url for url in settings.indexes if url not in unwanted]
    if kept == settings.indexes:
        return settings
    changed = {"index-url": kept[0], "extra-index-url": " ".join(kept[1:])} if kept else {"no-index": "1"}
    return replace(settings, values=settings.values | changed)


def pip_variables(settings: PipSettings, config_file: Path) -> dict[str, str]:
    """Write the settings to `config_file`, and return the variables for pip in a job.

    The job has another HOME, and a file keeps passwords out of its log.
    """
    lines = [f"{name} = {' '.join(value.splitlines())}\n" for name, value in settings.values.items()]
    config_file.write_text("[global]\n" + "".join(lines), encoding="utf-8", errors="surrogateescape")
    # Blank the variables that a job must not obey, and those with a password, which the SDK's scripts would
    # print. pip ignores an empty one.
    variables = {
        name: ""
        for name, value in settings.variables.items()
        if name.startswith("PIP_")
        and (_option_name(name.removeprefix("PIP_")) in _NOT_FOR_JOBS or LOGIN_IN_URL.search(value))
    }
    # A user who has turned pip's files off gets no file from us, if the variables carry every setting.
    files_are_off = settings.variables.get("PIP_CONFIG_FILE") == os.devnull
    in_job = settings.variables | variables
    variables_carry_all = all(in_job.get(_variable_name(option)) for option in settings.values)
    variables |= {
        "PIP_CONFIG_FILE": os.devnull if files_are_off and variables_carry_all else str(config_file),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_ROOT_USER_ACTION": "ignore",
        "PIP_NO_INPUT": "1",
    }
    if settings.offline:
        variables |= {"PIP_RETRIES": "0", "PIP_TIMEOUT": "2", "PIP_DEFAULT_TIMEOUT": "2"}
    return variables


def uv_variables(settings: PipSettings, cache: Path) -> dict[str, str]:
    """Return the variables that make uv follow pip's settings."""

    def usable(locations: Iterable[str]) -> list[str]:
        # pip passes over a folder that is not there; uv stops.
        return [place for place in locations if "://" in place.removeprefix("file://") or local_path(place)]

    as_written = _uv_indexes(settings.variables)  # Gives an address its NAME= back.
    values = settings.values
    indexes = [as_written.get(url, url) for url in usable(settings.indexes)]
    translated = {
        "UV_DEFAULT_INDEX": indexes[0] if indexes else "",
        "UV_INDEX": " ".join(indexes[1:]),
        "UV_INDEX_STRATEGY": settings.index_strategy,
        "UV_FIND_LINKS": ",".join(local_path(link) or link for link in usable(settings.words("find-links"))),
        "UV_CONSTRAINT": " ".join(settings.words("constraint")),
        "UV_INSECURE_HOST": " ".join(settings.words("trusted-host")),
        "UV_HTTP_TIMEOUT": (values.get("timeout") or values.get("default-timeout", "")).partition(".")[0],
        "UV_PRERELEASE": "allow" if settings.is_on("pre") else "",
        "SSL_CERT_FILE": values.get("cert") or settings.variables.get("REQUESTS_CA_BUNDLE", ""),
        "SSL_CLIENT_CERT": values.get("client-cert", ""),
        "HTTP_PROXY": values.get("proxy", ""),
        "HTTPS_PROXY": values.get("proxy", ""),
    }
    already_merged = (*_FROM_UV, "UV_INDEX")  # `read_pip_settings` took these into the settings.
    return {
        **{name: value for name, value in settings.variables.items() if name not in already_merged},
        **{name: value for name, value in translated.items() if value},
        "UV_CACHE_DIR": str(cache / "downloads" / "uv"),
        "UV_LINK_MODE": "copy",  # Through a hard link, a job's chmod would reach the cache.
        "UV_NO_CONFIG": "1",
        "UV_NO_PROGRESS": "1",
        "NO_COLOR": "1",
    }


def uv_options(settings: PipSettings) -> list[str]:
    """Return uv's options for the settings that it has no variable for."""
    options = ["--no-index"] if settings.is_on("no-index") else []
    for name in ("no-binary", "only-binary"):
        options += [f"--{name}={package}" for word in settings.words(name) for package in word.split(",")]
    return options


def local_path(location: str) -> str | None:
    """Return the absolute path that a location names, if it is one that exists on this machine."""
    path = unquote(urlsplit(location).path) if location.startswith("file:") else os.path.expanduser(location)
    return os.path.normpath(path) if os.path.isabs(path) and os.path.exists(path) else None


def _local_paths(locations: Iterable[str]) -> list[str]:
    paths = [local_path(location) for location in locations]
    return [path for path in paths if path]


def _uv_indexes(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the entries of uv's index variables, by their address."""
    listed = " ".join(
        variables.get(name, "") for name in ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_EXTRA_INDEX_URL")
    )
    return {_INDEX_NAME.sub("", entry): entry for entry in listed.split()}


def _config_files(named: str | None, prefix: str | None) -> list[str]:
    """Return pip's config files that exist, in pip's order. `named` is PIP_CONFIG_FILE."""
    if named == os.devnull:
        return []
    files = list(MACHINE_PIP_FILES)
    if not (named and os.path.exists(named)):
        home = os.path.expanduser("~")
        config_home = os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
        files += [f"{home}/.pip/pip.conf", f"{config_home}/pip/pip.conf"]
    if prefix:
        files.append(f"{prefix}/pip.conf")
    if named:
        files.append(named)
    return [path for path in files if os.path.isfile(path)]


def _read_config(path: str) -> dict[str, dict[str, str]]:
    parser = configparser.RawConfigParser()
    try:
        parser.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        # The error's own text quotes lines, which may hold a password.
        raise AttemptFailed(
            f"pip's settings in {path} cannot be read ({type(error).__name__}).",
            "Fix the file; `pip config list` shows the fault.",
        ) from None
    return {
        section: {_option_name(name): value for name, value in parser.items(section) if value}
        for section in parser.sections()
    }


def _option_name(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def _variable_name(option: str) -> str:
    """Return pip's variable for an option, such as PIP_INDEX_URL for index-url."""
    return f"PIP_{option.upper().replace('-', '_')}"
