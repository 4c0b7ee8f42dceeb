"""Test that no result is lost when the database is down, slow, full or read-only, or its tables have another shape."""

import shutil
from contextlib import closing, contextmanager

import pytest
from kafka import TopicPartition

from benchmarks import database_kills
from benchmarks.postgres import PASSWORD, connect
from tests.databases import LOGIN, until_settled
from tests.support import cleanlane, edit_stream, metric, on_python_path, program, serving, until

FAST = "--workers", 1, "--lane", "fast"


def trouble(server):
    answer = server.get("/readyz")
    return answer.data.decode() if answer.status == 503 else ""


def values_in(readings):
    return len(readings) * (readings.shape[1] - 2)


@contextmanager
def down(postgres, _):
    postgres.crash()
    try:
        yield "Check that the server runs"
    finally:
        postgres.start()


@contextmanager
def read_only(postgres, _):
    with connect(postgres.url_of("postgres")) as admin:
        admin.execute("ALTER SYSTEM SET default_transaction_read_only = on")
        admin.execute("SELECT pg_reload_conf()")
        until(lambda: admin.execute("SHOW default_transaction_read_only").fetchone() == ("on",))
        try:
            yield "read-only transaction. Make it writable"
        finally:
            admin.execute("ALTER SYSTEM RESET default_transaction_read_only")
            admin.execute("SELECT pg_reload_conf()")


@contextmanager
def full(_, database):
    """Make the database refuse new readings as if its disk were full, and yield the message that cleanlane should give.

    A trigger raises the error, since a test cannot mount a small disk.
    """
    database.query(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS"
        " $$BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END$$;"
        " CREATE TRIGGER refuse BEFORE INSERT ON cleanlane_readings FOR EACH ROW EXECUTE FUNCTION refuse()"
    )
    yield "No space left on device. Free space"
    database.query("DROP FUNCTION refuse CASCADE")


@contextmanager
def locked(_, database):
    with database.connect() as connection, connection.transaction():
        connection.execute("LOCK TABLE cleanlane_readings")
        yield "has not answered"


@pytest.mark.parametrize("failure", [down, read_only, full, pytest.param(locked, marks=pytest.mark.slow)])
def test_batches_wait_out_a_failure_even_beyond_their_retention(
    workspace, frame, postgres, in_postgres, tmp_path, failure
):
    readings = frame[6000:6300]
    with (
        (tmp_path / "log").open("w") as log,
        serving(
            workspace, tmp_path / "data", *FAST, *in_postgres.into, env=LOGIN, log=log, service_retention_seconds=0.1
        ) as server,
    ):
        server.post(readings[:100].to_csv(index=False))
        until_settled(server)
        assert metric(server, "database_up") == 1
        with failure(postgres, in_postgres) as remedy:
            for start in (100, 200):
                assert server.post(readings[start : start + 100].to_csv(index=False)).status == 202
            until(lambda: remedy in trouble(server))
            assert (metric(server, "database_up"), metric(server, "database_backlog_batches")) == (0, 2)
            pages = "".join(server.get(path).data.decode() for path in ("/readyz", "/metrics", "/dashboard/state"))
        until_settled(server)
        until(lambda: not trouble(server))
    assert in_postgres.count() == values_in(readings)
    assert PASSWORD not in pages + (tmp_path / "log").read_text()


def test_a_data_folder_that_fills_up_refuses_batches_and_a_restart_writes_them(
    workspace, batches, postgres, in_postgres, tmp_path
):
    options = *FAST, *in_postgres.into
    accepted = []
    with serving(
        workspace, tmp_path, *options, env={"PGPASSWORD": "wrong"}, service_max_result_bytes=400_000
    ) as server:
        assert "password authentication failed" in trouble(server)

        def is_refused():
            answer = server.post(batches[0].body)
            accepted.extend([answer.json()["id"]] if answer.status == 202 else [])
            return answer.status == 503 and "wait for the database" in answer.data.decode()

        until(is_refused)
        server.kill()
    with serving(workspace, tmp_path, *options, env=LOGIN) as server:
        until_settled(server)
        assert {server.finished(id)["status"] for id in accepted} == {"cleaned"}
    assert set(in_postgres.readings().source) == {accepted[0]}


def test_no_offset_is_committed_before_the_database_has_its_readings(
    workspace, frame, topics, postgres, in_postgres, tmp_path
):
    readings = frame[6000:6300]
    messages = [(row.sensor, row.to_json(date_format="iso")) for _, row in readings.iterrows()]
    options = "--kafka", topics.broker, *FAST, *in_postgres.into
    settings = topics.settings | {"kafka_partitions": 1}

    def committed():
        with closing(topics.clients.reader(f"{topics.prefix}.intake.readings")) as consumer:
            return consumer.committed(TopicPartition(topics.input, 0))

    with serving(workspace, tmp_path / "data", *options, env=LOGIN, **settings) as server:
        topics.produce(messages[:100])
        until(lambda: committed() == 100)
        until_settled(server)  # A second pass that met the full disk would pause the reading too soon.
        with full(postgres, in_postgres):
            topics.produce(messages[100:])
            until(lambda: trouble(server) and metric(server, "rows_total") > 100)
            assert len(topics.consume("out.readings")) == committed() == 100
            server.kill()
    shutil.rmtree(tmp_path / "data")
    with serving(workspace, tmp_path / "data", *options, env=LOGIN, **settings):
        until(lambda: committed() == 300)
        assert in_postgres.count() == values_in(readings)


@pytest.mark.parametrize("command", ["serve", "clean"])
def test_a_table_of_another_shape_is_named_and_left_alone(workspace, database, tmp_path, command):
    database.query("CREATE TABLE cleanlane_episodes (stream text, mine text)")
    arguments = [workspace, "--port", 0, "--data", tmp_path] if command == "serve" else ["-", "--using", workspace]
    said = cleanlane(command, *arguments, *database.into, env=LOGIN, stdin="wind\n1\n", status=2).stderr
    assert "cleanlane_episodes in" in said and 'lacks the columns "key"' in " ".join(said.split())
    assert list(database.query("SELECT * FROM cleanlane_episodes")) == ["stream", "mine"]
    with pytest.raises(Exception, match="cleanlane_readings"):
        database.readings()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@db/x",
        "postgresql://me:hun/ter2#@db/x",
        "postgres://db/x?password=hunter2",
        "mysql://me:hunter2@db",
    ],
)
def test_a_url_with_a_password_is_refused_and_not_repeated(own_workspace, url):
    said = cleanlane("clean", "-", "--using", own_workspace, "--into", url, stdin="", status=2).stderr
    edit_stream(own_workspace, into=url)
    said += cleanlane("clean", "-", "--using", own_workspace, stdin="", status=2).stderr
    assert said.count("PGPASSWORD" if "postgres" in url else "no known database") == 2
    assert "ter2" not in said


def test_postgresql_without_its_extra_names_the_extra(workspace, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['psycopg'] = None")
    options = "--using", workspace, "--into", "postgresql://127.0.0.1/x"
    said = cleanlane("clean", "-", *options, stdin="", env=on_python_path(tmp_path), status=2).stderr
    assert "cleanlane[postgres]" in said


def test_an_sqlite_file_that_is_no_database_is_named_and_left_alone(workspace, tmp_path):
    (tmp_path / "readings.db").write_text("time,wind\n" * 100)
    options = "--using", workspace, "--into", f"sqlite:///{tmp_path}/readings.db"
    assert "not a database" in cleanlane("clean", "-", *options, stdin="", status=2).stderr
    assert (tmp_path / "readings.db").read_text() == "time,wind\n" * 100


@pytest.mark.kafka
@pytest.mark.usefixtures("postgres")
def test_through_kills_the_table_gets_every_value_of_the_river_once_with_the_flags_of_the_file(river):
    program("java", "apt-get install default-jre-headless maven")
    rows = database_kills.river_readings()
    table = database_kills.replay(river[1], rows, ["postgres", "serve", "worker", "serve"], seed=1)
    found = database_kills.compare(table, river[1], rows)
    assert (found.cells, found.lost, found.surplus) == (708_955, 0, 0)
    assert found.agreed >= 0.95 * found.doubted > 1000
