"""Parses the `X-Trainshed-Options` header, in which our CLI and shim say what AWS's requests have no field for."""

import msgspec

from trainshed.model.jobs.spec import Options
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.fields import refuse_nul
from trainshed.protocol.validation.user_regex import compile_user_regex

OPTIONS_HEADER = "X-Trainshed-Options"

_MAX_ITEMS = 100


def parse_options(header: str | None, *, owner: bool) -> Options:
    """Return the validated options, or raise InvalidRequest. `owner` says whether the caller has the owner's key."""
    if not header:
        return Options()
    try:
        options = msgspec.json.decode(header.encode(errors="surrogateescape"), type=Options)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidRequest(
            f"The {OPTIONS_HEADER} header cannot be read: {error}.",
            hint="If trainshed was upgraded while its service ran, run `trainshed shutdown` and try again.",
        ) from None

    refuse_nul(msgspec.to_builtins(options), OPTIONS_HEADER)
    for name in ("retry_log_patterns", "faults", "setup_commands", "notices"):
        if len(getattr(options, name)) > _MAX_ITEMS:
            raise InvalidRequest(f"The option {name} has more than {_MAX_ITEMS} items.")
    _check_interpreter(options, owner=owner)
    if options.working_folder and not options.working_folder.startswith("/"):
        options = msgspec.structs.replace(options, working_folder=None)  # A folder on Windows, say.
    for name in options.caller_variables or ():
        if not name or "=" in name:
            raise InvalidRequest(f"{name!r} cannot be the name of an environment variable.")
    for code in options.retry_exit_codes:
        if not 1 <= code <= 255:
            raise InvalidRequest(f"Exit code {code} cannot be retried.", hint="Give codes from 1 to 255.")
    for pattern in options.retry_log_patterns:
        compile_user_regex(pattern, "A log pattern to retry")
    _check_faults(options)
    return options


def _check_interpreter(options: Options, *, owner: bool) -> None:
    """Raise InvalidRequest if the interpreter's path is relative, or if any key but the owner's gives a path."""
    if options.interpreter is not None:
        if not owner:
            raise InvalidRequest(
                "Only the owner's key may name an interpreter.",
                hint="Leave it out, and name an image with --image or list packages in requirements.txt.",
            )
        if not options.interpreter.startswith("/"):
            raise InvalidRequest(f"The interpreter {options.interpreter!r} is not an absolute path.")
    if not owner:
        refuse_conda_path(options.conda_environment)


def _check_faults(options: Options) -> None:
    """Raise InvalidRequest unless each fault, a failure that the user schedules as a rehearsal, has a valid trigger."""
    for fault in options.faults:
        triggers = [trigger for trigger in (fault.after_s, fault.at_log) if trigger is not None]
        if len(triggers) != 1:
            raise InvalidRequest(f"A scheduled {fault.kind} needs exactly one of after_s and at_log.")
        if fault.at_log is not None:
            compile_user_regex(fault.at_log, f"The log pattern of a scheduled {fault.kind}")
        if fault.after_s is not None and fault.after_s < 0:
            raise InvalidRequest(f"A scheduled {fault.kind} cannot come after {fault.after_s:g} seconds.")


def refuse_conda_path(conda_environment: str | None) -> None:
    """Raise InvalidRequest for a conda environment that is given by its path, since that names an interpreter.

    The owner's key may name an interpreter, so callers skip this check for it.
    """
    if conda_environment and "/" in conda_environment:
        raise InvalidRequest(
            "Only the owner's key may give the path of a conda environment.", hint="Give its name."
        )
