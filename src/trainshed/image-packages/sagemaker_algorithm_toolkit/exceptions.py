"""The exceptions of AWS's XGBoost image. Each says who is at fault."""

from __future__ import annotations


class BaseToolkitError(Exception):
    def __init__(self, message: str | None = None, caused_by: BaseException | None = None) -> None:
        self.message = message or str(caused_by or "unknown error")
        self.caused_by = caused_by
        super().__init__(self.message)


class AlgorithmError(BaseToolkitError):
    """The algorithm is at fault."""


class PlatformError(BaseToolkitError):
    """The platform is at fault."""


class UserError(BaseToolkitError):
    """The user's data or settings are at fault."""
