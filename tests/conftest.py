import os
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import cleanlane
from cleanlane.workspace.folder import open_workspace
from service.demo.fleet import synthetic_fleet
from service.traffic import spoiled_batches
from tests.support import ROOT, free_port, started, until

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"nothing may be skipped in CI. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("CLEANLANE_SHARED") or ROOT.parent / "shared")
    if not (folder / "data").is_dir():
        pytest.skip("needs the real data sets in ../shared, which are not distributed")
    return folder


@pytest.fixture(scope="session")
def fleet():
    """Synthetic readings without faults: the first 6,000 rows are the sample."""
    return synthetic_fleet(hours=4000)


@pytest.fixture(scope="session")
def frame(fleet):
    return fleet.to_arrow().to_pandas()


@pytest.fixture(scope="session")
def cleaner(frame):
    return cleanlane.tune(frame[:6000], missing=-999, budget=4)


@pytest.fixture(scope="session")
def workspace(cleaner, tmp_path_factory):
    """Shared by all tests; one that edits it takes `own_workspace`."""
    path = tmp_path_factory.mktemp("workspace")
    cleaner.save(path)
    return path


@pytest.fixture
def own_workspace(workspace, tmp_path):
    return shutil.copytree(workspace, tmp_path / "workspace")


@pytest.fixture(scope="session")
def two_streams(workspace, frame, tmp_path_factory):
    path = shutil.copytree(workspace, tmp_path_factory.mktemp("two") / "workspace")
    cleanlane.tune(frame[:2000], stream="alarms", budget=0.1).save(path)
    return path


@pytest.fixture(scope="session")
def stream(workspace):
    return open_workspace(workspace).stream()


@pytest.fixture(scope="session")
def batches(fleet, stream):
    """500-row CSV batches that the tuner has not seen, with planted faults."""
    return spoiled_batches(fleet.take(np.arange(6000, len(fleet))), stream, 60, seed=99)


@pytest.fixture(scope="session")
def broker():
    """The address of a real Apache Kafka broker: the one that `make kafka` runs."""
    if not (shutil.which("java") and shutil.which("mvn")):
        pytest.skip("Kafka needs Java 17 and Maven: apt-get install default-jre-headless maven")
    port = free_port()

    def listens():
        assert process.poll() is None, "the broker did not start"
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with started([sys.executable, ROOT / "deploy/kafka/broker.py", "--port", port]) as process:
        until(listens, 300)
        yield f"127.0.0.1:{port}"
