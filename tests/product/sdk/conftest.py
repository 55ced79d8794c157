import pytest

from support.sdk.launchers import CheckRunner
from support.sdk.offline import Offline


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """Runs a command where only loopback is in reach, in the test's working folder."""
    offline = Offline(tmp_path)
    monkeypatch.chdir(offline.work)
    return offline


@pytest.fixture(scope="module")
def run_check(tmp_path_factory):
    """Runs one of a launcher's checks. See `Launcher.checks`."""
    runner = CheckRunner(tmp_path_factory)
    yield runner.run
    runner.close()
