"""`trainshed.remote`: call a function, and have it run as a training job."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, cast, overload

from trainshed.client.function import pickling
from trainshed.client.function.settings import RemoteArguments, RemoteSettings, remote_settings
from trainshed.guest.function import IN_FUNCTION_VARIABLE

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class RemoteFunction(Protocol[P, R_co]):
    """What `remote` returns: a function whose every call is a job."""

    job_settings: RemoteSettings

    @property
    def wrapped_func(self) -> Callable[P, R_co]: ...

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


@overload
def remote(function: Callable[P, R], /, **settings: Unpack[RemoteArguments]) -> RemoteFunction[P, R]: ...
@overload
def remote(**settings: Unpack[RemoteArguments]) -> Callable[[Callable[P, R]], RemoteFunction[P, R]]: ...
def remote(function: Any = None, /, **settings: Any) -> Any:
    """Make each call of a function a training job, which gives back its value or its exception.

    The settings are those of the SageMaker SDK's `@remote`, and all are optional. `wrapped_func` on the
    result is the plain function, and `job_settings` has the settings. KeyboardInterrupt ends the wait,
    not the job.
    """
    checked = remote_settings(settings, "remote")

    def decorate(function: Callable[P, R]) -> RemoteFunction[P, R]:
        pickling.check_function(function)
        plain = pickling.unwrapped(function)

        @functools.wraps(plain)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            # Inside a job, the function is called directly, since a job's access key may not submit jobs.
            if os.environ.get(IN_FUNCTION_VARIABLE):
                return plain(*args, **kwargs)
            return _call(plain, args, kwargs, vars(wrapper)["job_settings"])

        # Each function gets its own copy of the settings, since the user may change them.
        vars(wrapper).update(wrapped_func=plain, job_settings=RemoteSettings(**vars(checked)))
        pickling.WRAPPERS.add(wrapper)  # So that it is pickled as the plain function.
        return cast("RemoteFunction[P, R]", wrapper)

    return decorate if function is None else decorate(function)


def _call(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], settings: RemoteSettings
) -> Any:
    from trainshed.client.function.call import FunctionCall
    from trainshed.client.function.outcome import result_of
    from trainshed.client.function.printing import print_output

    job = FunctionCall(function, args, kwargs, settings).submit()
    try:
        print_output(job)
    except KeyboardInterrupt:
        print(
            f"\nJob {job.name} goes on. Stop it with `trainshed stop {job.name}`, or get its value with "
            f"RemoteExecutor.get_future({job.name!r}).result().",
            file=sys.stderr,
        )
        raise
    return result_of(job)
