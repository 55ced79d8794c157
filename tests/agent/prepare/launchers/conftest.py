import pytest

from support.components import ROOT
from support.shed import Shed

# With the proxy, hosts have no route out, which torch's and Java's look-ups of addresses would take.
CONFIG = 'fake_gpus = 0\nslots = 8\noutbound = "proxy"\n'


@pytest.fixture(scope="session")
def shed(_nothing_reaches_aws, tmp_path_factory):
    """A service whose images `sdk-v2` and `heavy` are those environments."""
    images = "".join(
        f'[[images]]\npattern = "{name}"\ninterpreter = "{ROOT}/.envs/{name}"\n'
        for name in ("sdk-v2", "heavy")
    )
    shared = Shed(tmp_path_factory.mktemp("home"), CONFIG + images)
    yield shared
    shared.close()
