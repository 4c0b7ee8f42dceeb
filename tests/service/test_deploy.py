"""Test the deployment files with the real programs that read them, such as Prometheus. No container is run."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
import yaml

from benchmarks.postgres import PASSWORD
from tests.databases import LOGIN
from tests.prometheus import FILES as PROMETHEUS
from tests.prometheus import scraping
from tests.support import ROOT, Server, free_port, program, serving, started, until
from tests.topics import Topics, header


def test_promtool_accepts_the_files_and_each_alert_fires_when_it_should():
    promtool = program("promtool", "apt-get install prometheus")
    subprocess.run([promtool, "check", "config", PROMETHEUS / "prometheus.yml"], check=True)
    subprocess.run([promtool, "test", "rules", Path(__file__).with_name("alerts_test.yml")], check=True)


@pytest.mark.slow
def test_every_query_of_grafana_and_the_alerts_finds_data_in_a_real_prometheus(workspace, batches, tmp_path):
    panels = json.loads((ROOT / "deploy/grafana/dashboards/cleanlane.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    for rule in yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"][0]["rules"]:
        # A healthy service matches no alert. With `bool`, the comparison gives a 0 if its metrics exist.
        queries.append(re.sub(r" (>|==) ", r" \1 bool ", rule["expr"]))
    with serving(workspace, tmp_path / "data") as server:
        with scraping(server.url, tmp_path) as found:
            server.post("not a batch")
            until(lambda: server.clean(batches[0].body) and found("rate(cleanlane_values_total[1m]) > 0"))
            assert [query for query in queries if not found(query)] == []
            assert found('ALERTS{alertname!~"CleanlaneSensor.*"}') == []  # the same batch again and again is a fault
        subprocess.run(["promtool", "check", "metrics"], input=server.get("/metrics").data, check=True)


def grafanas_readings(url):
    """Run the query of Grafana's panel of readings on the database at `url`, and return its rows.

    Each variable of the Grafana dashboard is given its first value. Also check that Grafana's user may not delete
    readings.
    """
    dashboard = json.loads((ROOT / "deploy/grafana/dashboards/readings.json").read_text())
    macros = {"$__timeFilter(time)": "time BETWEEN '{from}' AND '{to}'".format_map(dashboard["time"])}
    with psycopg.connect(url, user="grafana", password=PASSWORD, autocommit=True) as connection:

        def rows_of(query):
            return connection.execute(re.sub(r"\$\{.*?}|\$__\w+\(time\)", lambda one: macros[one[0]], query)).fetchall()

        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connection.execute("DELETE FROM cleanlane_readings")
        for variable in dashboard["templating"]["list"]:
            macros[f"${{{variable['name']}:sqlstring}}"] = f"'{rows_of(variable['query'])[0][0]}'"
        return rows_of(dashboard["panels"][0]["targets"][0]["rawSql"])


def test_the_compose_files_commands_work_as_plain_processes(broker, in_postgres, tmp_path):
    compose = program("docker-compose", "install it, for example from conda-forge")
    password = os.environ | LOGIN | {"POSTGRES_PASSWORD": PASSWORD}
    config = subprocess.check_output([compose, "config", "--format", "json"], cwd=ROOT, env=password)
    services = json.loads(config)["services"]
    subprocess.run(["psql", in_postgres.url, "--file", ROOT / "deploy/postgres/grafana.sql"], env=password, check=True)
    assert set(services) == {"kafka", "postgres", "tune", "serve", "worker", "producer", "prometheus", "grafana"}
    assert not {"ports", "container_name"} & set(services["worker"]), "or --scale would fail"
    assert all(
        Path(v["source"]).exists() for s in services.values() for v in s.get("volumes", ()) if v["type"] == "bind"
    )
    port = str(free_port())
    here = {"/workspace": f"{tmp_path}/workspace", "/data": f"{tmp_path}/data", "kafka:19092": broker}
    here |= {"0.0.0.0": "127.0.0.1", "8000": port, "postgresql://cleanlane@postgres:5432/cleanlane": in_postgres.url}
    path = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}

    def start(name, **options):
        words = [
            re.sub("|".join(map(re.escape, here)), lambda found: here[found[0]], word)
            for word in services[name]["command"]
        ]
        return started(words, services[name]["environment"] | path, **options)

    with start("tune") as tune:
        assert tune.wait(120) == 0
    with ExitStack() as stack:
        server = Server(stack.enter_context(start("serve", stdout=subprocess.PIPE)))
        for name in ("worker", "worker", "producer"):
            stack.enter_context(start(name))
        out = Topics(broker, "cleanlane").read("out.readings", 5)
        assert {header(record, "status") for record in out.values()} == {"cleaned"}
        until(lambda: server.routing()["scenario"]["workers"] == 2)
        assert any(raw != cleaned for _, raw, cleaned in grafanas_readings(in_postgres.url))
        check = json.loads(
            re.search(r"HEALTHCHECK.*?CMD (\[.*?\])\n", (ROOT / "deploy/Dockerfile").read_text(), re.S)[1]
        )
        subprocess.run([word.replace("8000", port) for word in check], env=path, check=True)
