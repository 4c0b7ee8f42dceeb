"""Runs a real PostgreSQL server from Debian's packages, which can be killed and restarted with the same data."""

import os
import secrets
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psycopg
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.processes import LocalServe, Reachable, Restartable

PASSWORD = "s3cret-of-the-database"
BACKLOGS = "correction_backlog", "second_pass_backlog", "queued_jobs", "database_backlog_batches"
_USER = "cleanlane"


def postgres_programs() -> Path | None:
    """Return the folder of the newest PostgreSQL that is installed, or None if there is none."""
    found = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((initdb.parent for initdb in found), key=lambda folder: float(folder.parent.name), default=None)


class LocalPostgres(Restartable):
    """A temporary PostgreSQL server on 127.0.0.1, which has the default settings and asks for a password."""

    def __init__(self) -> None:
        super().__init__()
        programs = postgres_programs()
        assert programs, "apt-get install postgresql"
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self.user = "postgres"
            shutil.chown(self.folder, self.user)
        (self.folder / "password").write_text(PASSWORD)
        data = self.folder / "data"
        options = "--no-sync", "--encoding=UTF8", "--locale=C.UTF-8", "--auth=scram-sha-256", "--pwfile=password"
        initdb = [programs / "initdb", data, f"--username={_USER}", *options]
        subprocess.run(initdb, cwd=self.folder, user=self.user, check=True, capture_output=True)
        self.program = programs / "postgres"
        self.command = ["-D", data, "-h", "127.0.0.1", "-p", self.port, "-k", self.folder]

    def url_of(self, database: str) -> str:
        """Return the URL of the named database on this server. The URL does not include the password."""
        return f"postgresql://{_USER}@127.0.0.1:{self.port}/{database}"

    def is_ready(self) -> bool:
        """Return whether PostgreSQL accepts a connection. After a crash, it listens for a while before it does."""
        with suppress(psycopg.OperationalError), connect(self.url_of("postgres")):
            return True
        return False

    def new_database(self) -> str:
        """Create an empty database, and return its URL."""
        name = "d" + secrets.token_hex(4)
        with connect(self.url_of("postgres")) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url_of(name)

    def crash(self) -> None:
        """Kill the PostgreSQL server and all its child processes with SIGKILL."""
        self.family()[0].suspend()  # or the server might start another child meanwhile
        self.kill(*self.children())

    def __exit__(self, *details: object) -> None:
        self.process.send_signal(signal.SIGQUIT)  # unlike after a kill, it then gives its shared memory back
        self.process.wait()
        super().__exit__(*details)


def connect(url: str) -> psycopg.Connection:
    """Return a connection to the `LocalPostgres` database at `url`. Each statement is committed at once."""
    return psycopg.connect(url, password=PASSWORD, autocommit=True)


def serve_into(url: str, workspace: Path, broker: Reachable | None, variables: Mapping[str, str] = {}) -> LocalServe:
    """Return a `serve`, not yet started, that writes its results into the `LocalPostgres` database at `url`."""
    serve = LocalServe(workspace, broker, {"PGPASSWORD": PASSWORD, **variables})
    serve.command += ["--into", url]
    return serve


def metrics_of(serve: LocalServe) -> Counter[str]:
    """Return each Prometheus metric of a service, summed over its labels and keyed by its name without `cleanlane_`."""
    sums: Counter[str] = Counter()
    for family in text_string_to_metric_families(urllib3.request("GET", f"{serve.client.url}/metrics").data.decode()):
        for sample in family.samples:
            sums.update({sample.name.removeprefix("cleanlane_"): sample.value})
    return sums


def until_settled(serve: LocalServe) -> None:
    """Wait until the service has no work left, at two checks in a row that are a second apart.

    No job may be queued, no batch may be due for cleaning again as a correction or a second pass, and the database must
    have all results.
    """
    calm_looks = 0
    while calm_looks < 2:
        time.sleep(1)
        sums = metrics_of(serve)
        calm_looks = 0 if any(sums[name] for name in BACKLOGS) else calm_looks + 1
