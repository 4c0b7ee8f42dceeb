import pandas as pd
import pytest

from benchmarks.browser import chromium
from benchmarks.common import write_two_stations
from cleanlane import tune
from tests.browser import opened
from tests.databases import UsersDatabase
from tests.support import cleanlane, program


@pytest.fixture(scope="session")
def stations(shared, tmp_path_factory):
    """Return the paths of a CSV file with two real Beijing stations' readings, and of a workspace tuned on that file.

    A key column tells the two stations apart.
    """
    folder = tmp_path_factory.mktemp("stations")
    write_two_stations(folder / "stations.csv")
    cleanlane("tune", folder / "stations.csv", "--out", folder / "workspace", "--budget", 1, "--no-flags")
    return folder / "stations.csv", folder / "workspace"


@pytest.fixture(scope="session")
def river(shared, tmp_path_factory):
    """Return the real river data set as a DataFrame, and a workspace tuned on the first 40% of each site's readings."""
    readings = pd.read_csv(shared / "data/faults/river/raw.csv.gz")
    by_site = readings.groupby("key")
    sample = readings[by_site.cumcount() < 0.4 * by_site.time.transform("size")]
    tune(sample, key="key", missing=-9999, budget=10, flags=True).save(folder := tmp_path_factory.mktemp("river"))
    return readings, folder


@pytest.fixture(scope="module")
def browser():
    with chromium(program("chromium", "apt-get install chromium")) as browser:
        yield browser


@pytest.fixture
def page(browser):
    with opened(browser) as page:
        yield page


@pytest.fixture(params=["sqlite", "kafka"])
def transport(request):
    topics = request.param == "kafka" and request.getfixturevalue("topics")
    return (topics, ("--kafka", topics.broker), topics.settings) if topics else (None, (), {})


@pytest.fixture
def in_postgres(postgres):
    return UsersDatabase(postgres.new_database())


@pytest.fixture
def in_sqlite(tmp_path):
    return UsersDatabase(f"sqlite:///{tmp_path}/readings.db")


@pytest.fixture(params=["in_sqlite", "in_postgres"])
def database(request):
    return request.getfixturevalue(request.param)
