import pytest

from benchmarks.common import write_two_stations
from tests.support import cleanlane
from tests.topics import Topics


@pytest.fixture
def topics(broker):
    return Topics(broker)


@pytest.fixture(scope="session")
def stations(shared, tmp_path_factory):
    """Two real Beijing stations as one keyed file, and a workspace tuned on it."""
    folder = tmp_path_factory.mktemp("stations")
    write_two_stations(folder / "stations.csv")
    cleanlane("tune", folder / "stations.csv", "--out", folder / "workspace", "--budget", 1)
    return folder / "stations.csv", folder / "workspace"
