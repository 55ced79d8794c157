"""Checks that this install of trainshed could start a service on a home, before the running service is replaced.

`client/service/replacement.py` runs it as a program. It exits with 0, or else prints the reason.
"""

import importlib
import importlib.util
import shutil
import sys
from pathlib import Path

from trainshed.model.errors import TrainshedError
from trainshed.model.settings.listening import Listening
from trainshed.service.process.home_files import choose_listening
from trainshed.store.soundness import require_sound_database
from trainshed.system.home import RESERVE_BYTES, Home


def rehearse(home: Home) -> None:
    """Raise if a service of this install could not start on the home. It opens no socket."""
    for module in ("trainshed.service.keeper", "trainshed.wire.server", "trainshed.agent.nursery"):
        importlib.import_module(module)
    require_sound_database(home)
    # With no flags, the last service's saved settings or the config decide.
    uses_ray = choose_listening(home, flags=Listening()).ray
    if uses_ray and importlib.util.find_spec("ray") is None:
        raise TrainshedError("The service uses Ray, which this install lacks.")
    # An upgrade copies the database before it migrates it, so there must be room for that copy.
    if shutil.disk_usage(home.root).free < home.database.stat().st_size + RESERVE_BYTES:
        raise TrainshedError(f"The disk of {home.root} is too full.")


if __name__ == "__main__":
    try:
        rehearse(Home(Path(sys.argv[1])))
    except TrainshedError as error:
        sys.exit(str(error))
