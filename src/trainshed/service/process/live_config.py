"""The service's settings, which follow config.toml without a restart.

Nothing watches the file: a change takes effect when another part of the service calls a reload.
"""

import logging

from trainshed.model.errors import TrainshedError
from trainshed.service.process.home_files import load_service_config
from trainshed.system.home import Home

_log = logging.getLogger(__name__)


class LiveConfig:
    """Holds the settings as `current`, which a reload replaces."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self.current = load_service_config(home)

    def reload(self) -> None:
        """Read config.toml again. A mistake in it is raised, for the caller to fix."""
        self.current = load_service_config(self._home, must_be_current=True)

    def reload_if_valid(self) -> None:
        """Read config.toml again. A mistake in it is only logged, and the last good settings stay."""
        try:
            self.reload()
        except TrainshedError as error:
            _log.warning("%s The last good settings are used meanwhile.", error)
