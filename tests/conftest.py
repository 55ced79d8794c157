import gc
import os

import pytest
from hypothesis import settings

from support.shed import Shed

# Fixtures that tests in several folders use.
pytest_plugins = ["support.fixtures.containers", "support.fixtures.homes", "support.fixtures.links"]

# Seeded and quick, and the same on every run.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

QUICK_CONFIG = "retry_backoff_s = 0.05\ncheckpoint_interval_s = 0.05\nfake_gpus = 0\nslots = 8\n"


def pytest_collection_finish():
    gc.freeze()  # Python's garbage collector then passes over all that the tests have imported.


@pytest.fixture(scope="session", autouse=True)
def _nothing_reaches_aws(tmp_path_factory):
    """Also keeps every test away from the user's own home and service."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "TRAINSHED_", "SAGEMAKER_"))]:
            patch.delenv(name)
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("TRAINSHED_HOME", str(tmp_path_factory.mktemp("unused") / "home"))
        yield


@pytest.fixture(scope="session")
def shed(_nothing_reaches_aws, tmp_path_factory):
    """Shared by the tests that leave the service as it is."""
    shared = Shed(tmp_path_factory.mktemp("home"), QUICK_CONFIG)
    yield shared
    shared.close()


@pytest.fixture
def new_shed(tmp_path_factory):
    """Starts a service for one test, with its own config.toml."""
    started = []

    def start(config=""):
        started.append(Shed(tmp_path_factory.mktemp("home"), config))
        return started[-1]

    yield start
    for each in started:
        each.close()
