import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings

import cleanlane
from benchmarks.postgres import LocalPostgres, postgres_programs
from benchmarks.processes import LocalBroker
from cleanlane.machine_code import load_for_lanes
from cleanlane.workspace.folder import open_workspace
from service.demo.fleet import synthetic_fleet
from service.loadtest.traffic import spoiled_batches
from tests import support
from tests.support import PASSWORD, ROOT, free_port, program, save_without_flags
from tests.topics import Topics

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


def starts_a_process(test):
    """Return whether a test's own code calls one of the helpers that run `cleanlane` as a process."""
    used = [test.__globals__.get(name) for name in test.__code__.co_names]
    return any(one is helper for one in used for helper in (support.cleanlane, support.serving, support.started))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that need a broker as `kafka`, and those that start another program as `slow`.

    When tests run side by side, those of one file stay in one process, so that they share their fixtures.
    """
    for item in (item for item in items if isinstance(item, pytest.Function)):
        if "local_broker" in item.fixturenames or item.name.endswith("[kafka]"):
            item.add_marker(pytest.mark.kafka)
        if {"browser", "postgres"} & {*item.fixturenames} or starts_a_process(item.function):
            item.add_marker(pytest.mark.slow)
        item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped in CI. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def machine_code():
    """Compile the loops once, so that no process that a test starts and waits for has to."""
    load_for_lanes()


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("CLEANLANE_SHARED") or ROOT.parent / "shared")
    if not (folder / "data").is_dir():
        pytest.skip("needs the real data sets in ../shared, which are not distributed")
    return folder


@pytest.fixture(scope="session")
def fleet():
    """Synthetic readings without faults: the first 6,000 rows are the sample."""
    return synthetic_fleet(steps=4000)


@pytest.fixture(scope="session")
def frame(fleet):
    return fleet.to_arrow().to_pandas()


@pytest.fixture(scope="session")
def cleaner(frame):
    """Its `thorough` has trees, as a user's has. It scores only the usual pipelines, so no clock decides its lanes."""
    cleaner = cleanlane.tune(frame[:6000], missing=-999, budget=10, evaluations=1)
    (thorough,) = (lane for lane in cleaner.lanes if lane.name == "thorough")
    assert {"fault_by_trees", "fill_by_trees"} <= {step.name for step in thorough.steps}
    return cleaner


@pytest.fixture(scope="session")
def workspace(cleaner, tmp_path_factory):
    """Shared by all tests, with its schema versions; one that edits it takes `own_workspace`."""
    path = tmp_path_factory.mktemp("workspace")
    save_without_flags(cleaner, path)
    return path


@pytest.fixture
def own_workspace(cleaner, tmp_path):
    save_without_flags(cleaner, tmp_path / "workspace")
    return tmp_path / "workspace"


@pytest.fixture(scope="session")
def two_streams(workspace, frame, tmp_path_factory):
    path = shutil.copytree(workspace, tmp_path_factory.mktemp("two") / "workspace")
    cleanlane.tune(frame[:2000], stream="alarms", budget=0.1).save(path)
    return path


@pytest.fixture(scope="session")
def stream(cleaner, tmp_path_factory):
    save_without_flags(cleaner, path := tmp_path_factory.mktemp("stream"))
    return open_workspace(path).stream()


@pytest.fixture(scope="session")
def batches(fleet, stream):
    """500-row CSV batches that the tuner has not seen, with planted faults."""
    return spoiled_batches(fleet.take(np.arange(6000, len(fleet))), stream, 60, seed=99)


@pytest.fixture(scope="session")
def secure_listener(tmp_path_factory):
    """A port, a certificate and the broker's settings for SASL over TLS beside its plain listener."""
    folder = tmp_path_factory.mktemp("tls")
    port = free_port()
    subject = (
        "-subj",
        "/CN=127.0.0.1",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-keyout",
        "key",
        "-out",
        "certificate",
    )
    openssl = program("openssl", "apt-get install openssl")
    subprocess.run(
        [openssl, "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    (folder / "store").write_bytes((folder / "key").read_bytes() + (folder / "certificate").read_bytes())
    module = "listener.name.sasl_ssl.{}.sasl.jaas.config=org.apache.kafka.common.security.{}LoginModule required {};"
    properties = [
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512",
        module.format("plain", "plain.Plain", f'user_fleet="{PASSWORD}"'),
        module.format("scram-sha-512", "scram.Scram", ""),
        "ssl.keystore.type=PEM",
        f"ssl.keystore.location={folder / 'store'}",
    ]
    return SimpleNamespace(address=f"127.0.0.1:{port}", certificate=folder / "certificate", properties=properties)


@pytest.fixture(scope="session")
def local_broker(secure_listener):
    """A real Apache Kafka broker: the one that `make kafka` runs."""
    if not (shutil.which("java") and shutil.which("mvn")):
        pytest.skip("Kafka needs Java 17 and Maven: apt-get install default-jre-headless maven")
    with LocalBroker(f"SASL_SSL://{secure_listener.address}", secure_listener.properties) as running:
        yield running


@pytest.fixture(scope="session")
def broker(local_broker):
    """Its plain address."""
    return local_broker.address


@pytest.fixture
def topics(broker):
    return Topics(broker)


@pytest.fixture(scope="session")
def postgres():
    """A real PostgreSQL server. Each test takes a database of its own from it."""
    if not postgres_programs():
        pytest.skip("needs PostgreSQL: apt-get install postgresql")
    with LocalPostgres() as running:
        yield running
