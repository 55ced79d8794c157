"""Reads and writes the small files at the top of a home: the settings, and the flags of the last `serve`.

The flags are a `Listening`, saved in the file `home.serving`. A service removes that file if it ends with no
unfinished job, so that only a service which takes over jobs inherits the flags.
"""

import os
import sys
from contextlib import suppress

import msgspec

from trainshed.model.errors import TrainshedError
from trainshed.model.settings.config import Config
from trainshed.model.settings.config_file import parse_config
from trainshed.model.settings.listening import Listening
from trainshed.system.home import Home, write_private


def load_config(home: Home) -> Config:
    """Return the settings in config.toml, or the defaults without that file. Raises for a mistake in it."""
    try:
        content = home.config.read_bytes()
    except FileNotFoundError:
        return Config()
    except OSError as error:
        raise TrainshedError(f"Cannot read {home.config}: {error.strerror}.", "Fix or remove it.") from None
    config = parse_config(content, str(home.config))
    for pattern in config.retry_log_patterns:
        # Check the pattern with the regex engine that will run it, which is slow to import.
        from trainshed.protocol.validation.user_regex import compile_user_regex

        compile_user_regex(pattern, f"A pattern of `retry_log_patterns` in {home.config}")
    return config


def load_service_config(home: Home, *, must_be_current: bool = False) -> Config:
    """Return the settings, and keep a copy of them as the last good ones.

    If config.toml has a mistake and jobs may be running, that copy is returned, so that a typo does not leave
    the jobs without a service. With `must_be_current`, the mistake is always raised.
    """
    try:
        config = load_config(home)
    except TrainshedError as error:
        may_have_jobs = home.serving.exists() or any(home.jobs.glob("*"))
        can_fall_back = may_have_jobs and home.last_good_config.exists()
        if must_be_current or not can_fall_back:
            raise
        print(f"{error} The last good settings are used meanwhile.", file=sys.stderr, flush=True)
        return msgspec.json.decode(home.last_good_config.read_bytes(), type=Config)
    with suppress(OSError):
        write_private(home.last_good_config, msgspec.to_builtins(config))
    return config


def choose_listening(home: Home, flags: Listening) -> Listening:
    """Return where the service listens and where it runs jobs.

    If no flag is given and the last service left saved flags, those are used. Otherwise the `serve` table of
    config.toml is used, and each given flag overrides its entry.
    """
    try:
        last = msgspec.json.decode(home.serving.read_bytes(), type=Listening)
    except FileNotFoundError:
        last = None
    except (OSError, msgspec.DecodeError) as error:
        raise TrainshedError(
            f"Cannot read {home.serving}: {error}.", "Remove it, and run `trainshed serve` with its flags."
        ) from None
    given = msgspec.to_builtins(flags)  # It leaves out the flags that have their defaults.
    if last and not given:
        return last
    configured = load_service_config(home).serve
    chosen = msgspec.to_builtins(configured) | given
    for name in ("tls_certificate", "tls_key", "tls_ca"):
        if name in chosen:  # A relative path starts at the home, and an absolute one stays as it is.
            chosen[name] = str(home.root / os.path.expanduser(chosen[name]))
    listening = Listening(**chosen)
    listening.check()
    if last and last.ray and not listening.ray:
        raise TrainshedError(
            f"The last service may have left jobs on the Ray cluster at {last.ray}.",
            f"Add --ray {last.ray}. To leave Ray, run `trainshed ls`, then `trainshed shutdown --stop-jobs`.",
        )
    return listening


def remember_listening(home: Home, listening: Listening) -> None:
    """Save the flags for the next service, or remove the saved ones if there are none."""
    if fields := msgspec.to_builtins(listening):
        write_private(home.serving, fields)
    else:
        home.serving.unlink(missing_ok=True)
