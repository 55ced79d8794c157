"""Applies each patch when its module is imported. Every Python process loads this, so it imports little.

`install` puts an import hook, `_Finder`, first on `sys.meta_path`. When a module that `PATCHES` lists is
imported, the hook lets it load as usual, and then calls each of its patch functions with the module. Patches
are never taken off again: `disconnect` only clears `state.connected`, so that they pass their calls on
unchanged.
"""

from __future__ import annotations

import os
import sys

from . import state

TYPE_CHECKING = False  # As in `typing`, which is slow to import. Type checkers take it as true.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# The module to patch, and the functions of this package that patch it. SDK v3 is `sagemaker.core` and
# `sagemaker.train`; the rest is v2.
PATCHES = {
    "aiobotocore.session": ["clients.async_clients.patch_sessions"],
    "botocore.session": ["clients.sync_clients.patch_sessions"],
    "botocore.waiter": ["waiting.waits.patch_waiters"],
    "pip": ["sdk.sdk_requirement.skip_if_met"],
    "pyarrow.fs": ["clients.arrow.patch_file_system"],
    "smexperiments.tracker": ["sdk.tracker.patch_tracker"],
    "tensorflow.python.framework.versions": ["clients.old_tensorflow.split_endpoint"],
    # Before the other patches, which may wrap functions that the telemetry decorator has wrapped.
    "sagemaker.telemetry.telemetry_logging": ["sdk.telemetry.patch_sdk"],
    "sagemaker.core.telemetry.telemetry_logging": ["sdk.telemetry.patch_sdk"],
    "sagemaker.session": [
        "waiting.log_loops.patch_log_loops",
        "waiting.waits.patch_session",
        "waiting.endpoints.patch_session",
        "sdk.buckets.patch_session",
    ],
    "sagemaker.tuner": ["sdk.names.patch_tuner", "sdk.trials.patch_estimator_tuner"],
    "sagemaker.estimator": ["sdk.trainers.patch_estimators"],
    "sagemaker.utils": [
        "sdk.service_models.patch_botocore",
        "sdk.uploads.patch_utilities",
        "sdk.repacking.patch_repack_model",
    ],
    "sagemaker.serve.utils.telemetry_logger": ["sdk.telemetry.patch_serving"],
    "sagemaker.local.local_session": [
        "local_mode.pipelines.patch_client",
        "local_mode.jobs.patch_client",
        "local_mode.endpoints.patch_runtime_client",
    ],
    "sagemaker.local.entities": [
        "local_mode.endpoints.patch_entities",
        "local_mode.pipelines.patch_entities",
    ],
    "sagemaker.predictor_async": ["waiting.endpoints.patch_async_predictor"],
    "sagemaker.modules.local_core.local_container": ["local_mode.jobs.patch_container"],
    "sagemaker.modules.train.model_trainer": [
        "sdk.names.patch_model_trainer",
        "sdk.trainers.patch_model_trainer",
    ],
    "sagemaker.remote_function.client": ["sdk.remote.patch_executor"],
    "sagemaker.remote_function.job": [
        "sdk.remote.patch_default_image",
        "sdk.spark.patch_default_image",
        "waiting.log_loops.patch_imported_log_loop",
    ],
    "sagemaker_core.main.resources": ["waiting.waits.patch_resources", "waiting.endpoints.patch_resources"],
    "sagemaker.core.common_utils": [
        "waiting.log_loops.patch_loop_helpers",
        "sdk.service_models.patch_botocore",
        "sdk.uploads.patch_utilities",
        "sdk.repacking.patch_repack_model",
    ],
    "sagemaker.core.helper.session_helper": [
        "sdk.uploads.patch_session_helper",
        "waiting.log_loops.patch_log_loops",
        "waiting.endpoints.patch_session",
        "sdk.buckets.patch_session",
    ],
    "sagemaker.core.local.local_session": [
        "local_mode.pipelines.patch_client",
        "local_mode.jobs.patch_client",
        "local_mode.endpoints.patch_runtime_client",
    ],
    "sagemaker.core.processing": [
        "waiting.log_loops.patch_log_loops",
        "waiting.waits.patch_processor",
        "sdk.processors.patch_status_check",
    ],
    "sagemaker.core.remote_function.client": ["sdk.remote.patch_executor"],
    "sagemaker.core.remote_function.job": [
        "sdk.remote.patch_default_image",
        "sdk.spark.patch_default_image",
        "waiting.log_loops.patch_log_loops",
    ],
    "sagemaker.core.resources": [
        "waiting.waits.patch_resources",
        "waiting.endpoints.patch_resources",
        "waiting.executions.patch_resources",
    ],
    "sagemaker.core.local.entities": ["local_mode.endpoints.patch_entities"],
    "sagemaker.mlops.local.pipeline_entities": ["local_mode.pipelines.patch_entities"],
    "sagemaker.serve.deployment_progress": ["waiting.endpoints.patch_progress"],
    "sagemaker.serve.local_resources": ["local_mode.endpoints.patch_builders_endpoint"],
    "sagemaker.serve.mode.local_container_mode": ["local_mode.endpoints.patch_container_mode"],
    "sagemaker.serve.model_builder": ["waiting.endpoints.patch_model_builder"],
    "sagemaker.serve.predictor_async": ["waiting.endpoints.patch_async_predictor"],
    "sagemaker.train.local.local_container": ["local_mode.jobs.patch_container"],
    "sagemaker.train.model_trainer": ["sdk.names.patch_model_trainer", "sdk.trainers.patch_model_trainer"],
    "sagemaker.train.tuner": ["sdk.names.patch_tuner", "sdk.trials.patch_trainer_tuner"],
}


def install() -> None:
    """Patch the modules that are loaded, and the others when they are. Safe to repeat."""
    installed = _installed_finder()
    if installed:
        installed.reconnect()
        return
    # A script may clear its environment before it imports an SDK, and the patches need our settings from it.
    state.first_variables.update(os.environ)
    sys.meta_path.insert(0, _Finder())
    for name in PATCHES:
        if name in sys.modules:
            _patch(name, sys.modules[name])


def disconnect() -> None:
    """Make every patch let its calls pass, until the next `install`."""
    installed = _installed_finder()
    if installed:
        installed.disconnect()


def _installed_finder() -> Any:
    """Return the finder that is installed, or None.

    Under `trainshed run`, startup/sitecustomize.py has loaded this package under another name, as a second copy
    with its own classes and its own `state`. So the finder is recognised by an attribute, and the changes to
    `state.connected` are made by its methods.
    """
    return next((finder for finder in sys.meta_path if hasattr(finder, "is_trainshed_shim")), None)


class _Finder:
    """An import hook that gives each module in `PATCHES` a loader which patches it."""

    is_trainshed_shim = True

    def disconnect(self) -> None:
        from .clients.disconnected import patch_clients

        state.connected = False
        patch_clients()  # The clients that point at the service go back to AWS.

    def reconnect(self) -> None:
        was_connected = state.connected
        state.connected = True
        if not was_connected and "botocore.session" in sys.modules:
            from .clients.sync_clients import redirect_existing_clients

            redirect_existing_clients()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in PATCHES:
            return None
        # The finders after us find the module as usual, and only its loader changes.
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _PatchingLoader(name, spec)  # type: ignore[assignment]
                return spec
        return None


class _PatchingLoader:
    """Stands in for a module's loader. It puts the real one back, runs the module with it, and patches it."""

    def __init__(self, name: str, spec: ModuleSpec) -> None:
        self._name = name
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = self._loader
        module.__loader__ = self._loader
        self._loader.exec_module(module)
        _patch(self._name, module)


def _patch(name: str, module: ModuleType) -> None:
    """Apply a module's patches. One that does not fit this version of the module is skipped, with a notice."""
    import importlib

    from .notices import print_notice

    for patch_name in PATCHES[name]:
        file, _, function = patch_name.rpartition(".")
        patch = getattr(importlib.import_module(f".{file}", __package__), function)
        try:
            patch(module)
        except (AttributeError, LookupError) as error:
            print_notice(
                f"This version of {name} is not one that the patch {patch_name} knows ({error}), so it keeps"
                " its own behaviour. docs/reference/sdk.md says what the patch does and which versions are tested."
            )
