"""Test how a running service reports each sensor's state, such as frozen, recovered or silent."""

import json
import time
from contextlib import ExitStack

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.browser import layout, row_with
from tests.prometheus import scraping
from tests.support import free_port, serving, until

FAST = "--workers", 1, "--lane", "fast"


def sensors(server, query=""):
    answer = server.get(f"/v1/sensors?{query}")
    assert answer.status == 200, answer.data
    return answer.json()


def is_within_a_day(time, of):
    return abs(pd.Timestamp(time) - pd.Timestamp(of, tz="UTC")) < pd.Timedelta(days=1)


@pytest.mark.parametrize("transport", ["embedded", "kafka"])
def test_a_real_sonde_is_named_when_it_freezes_and_when_it_recovers_though_serve_is_killed(
    river, page, tmp_path, request, transport
):
    readings, workspace = river
    froze, thawed = "2019-02-07 13:30", "2019-03-13 11:45"  # by its technicians
    topics = request.getfixturevalue("topics") if transport == "kafka" else None
    options = (*FAST, "--kafka", topics.broker) if topics else FAST
    settings = {"port": free_port(), **(topics.settings if topics else {})}

    def replay(server, start, end):
        part = readings[(readings.time >= start) & (readings.time < end)].sort_values("time", kind="stable")
        if topics:
            by_day = part.groupby([part.time.str[:10], "key"])
            topics.produce([(key, rows.to_csv(index=False)) for (_, key), rows in by_day])
        else:
            for first in range(0, len(part), 500):
                server.clean(part[first : first + 500].to_csv(index=False))
        last = pd.Timestamp(part.time.max(), tz="UTC")
        until(lambda: {pd.Timestamp(one["last_seen"]) for one in sensors(server, "column=ph")} == {last})

    with serving(workspace, tmp_path / "data", *options, **settings) as server:
        replay(server, "2019-01", "2019-02-20")
        broken = sensors(server, "key=Mendon&state=bad")
        server.kill()
    assert {(one["column"], one["fault"]) for one in broken} == {("cond", "dead"), ("do", "frozen"), ("ph", "frozen")}
    assert all(is_within_a_day(one["since"], froze) for one in broken)

    with serving(workspace, tmp_path / "data", *options, **settings) as server:
        assert [one | {"last_seen": 0} for one in sensors(server, "key=Mendon&state=bad")] == [
            one | {"last_seen": 0} for one in broken
        ]
        page.goto(server.url + "/#fleet")
        expect(row_with(page, "fleet-table", "Mendon", "frozen", "bad", "2019-02-07")).to_be_visible()
        with scraping(server.url, tmp_path, alerts_wait=False) as found:
            until(lambda: found('ALERTS{alertname="CleanlaneSensorBroken",alertstate="firing"}'))

        replay(server, "2019-02-20", "2019-03-14")
        recovered = sensors(server, "key=Mendon&column=do")
        assert [(one["state"], is_within_a_day(one["since"], thawed)) for one in recovered] == [("good", True)]
        page.goto(server.url + "/#sensor?stream=readings&key=Mendon&column=do")
        expect(page.locator("#sensor-state")).to_contain_text("do is good since 2019-03-13")
        expect(row_with(page, "episode-table", "frozen", "2019-02-07", "2019-03-13")).to_be_visible()
        until(lambda: any(shape["x0"].startswith("2019-02-07") for shape in layout(page, "trace").get("shapes", ())))

        if topics:

            def events():
                found = dict.fromkeys(record.value for record in topics.consume("health.readings"))
                own = (event for event in map(json.loads, found) if (event["key"], event["column"]) == ("Mendon", "do"))
                return [(event["state"], event["since"][:10]) for event in own if event["since"] > "2019-02-07"]

            until(lambda: ("good", "2019-03-13") in events())
            assert set(events()[:-1]) <= {("suspect", "2019-02-07"), ("bad", "2019-02-07")}


@pytest.mark.slow
def test_sensors_are_filtered_paged_counted_and_logged_and_a_silent_one_is_named(workspace, frame, tmp_path):
    rows = frame[6000:7200].copy()
    rows.loc[(rows.sensor == "station-2") & (rows.index >= 6400), "pm25"] = 21.7
    with (tmp_path / "log").open("w") as log, serving(workspace, tmp_path, *FAST, log=log) as server:
        assert sensors(server) == []
        server.clean(rows.to_csv(index=False))
        everything = sensors(server)
        frozen = {
            "stream": "readings",
            "key": "station-2",
            "column": "pm25",
            "state": "bad",
            "fault": "frozen",
            "since": frame.time[6401] + "Z",
            "last_seen": frame.time[7199] + "Z",
        }
        assert len(everything) == 32
        assert everything[0] == frozen
        for query in (
            "state=bad,silent",
            "fault=frozen",
            "search=ION-2&column=pm25",
            "search=PM2&state=bad&state=silent",
        ):
            assert sensors(server, query) == [frozen]
        assert sensors(server, "key=nobody") == []

        pages = [server.get("/v1/sensors?limit=12")]
        while link := pages[-1].headers.get("Link"):
            pages.append(server.get("/v1/sensors" + link[1 : link.index(">")]))
        assert [one for page in pages for one in page.json()] == everything
        assert pages[0].headers["X-Total-Count"] == "32"
        assert 'Did you mean "silent"' in server.get("/v1/sensors?state=silnt").json()["detail"]
        assert server.get("/v1/sensors?stream=other").status == 404
        metrics = server.get("/metrics").data.decode()
        assert 'cleanlane_sensors{fault="frozen",state="bad",stream="readings"} 1.0' in metrics
        assert "station" not in metrics

        hours = iter(range(7200, len(frame), 4))

        def is_silent():
            hour = frame[next(hours) :][:4]
            server.clean(hour[hour.sensor != "station-4"].to_csv(index=False))
            time.sleep(0.3)
            return sensors(server, "state=silent")

        assert {(one["key"], one["since"]) for one in until(is_silent)} == {("station-4", frozen["last_seen"])}
        server.clean(frame[next(hours) :][:4].to_csv(index=False))
        assert sensors(server, "state=silent") == []
    said = (tmp_path / "log").read_text()
    assert '"pm25" of the sensor "station-2" is bad (frozen) since' in said
    assert '"station-4" is silent' in said
    assert '"station-4" reports again' in said


def test_several_servers_give_one_answer_and_so_does_one_that_comes_later(workspace, frame, topics, tmp_path):
    rows = frame[6000:7200].copy()
    rows.loc[rows.index >= 6400, "pm25"] = 21.7
    options = "--kafka", topics.broker, "--lane", "fast", "--workers"
    with ExitStack() as stack:
        one = stack.enter_context(serving(workspace, tmp_path / "a", *options, 1, **topics.settings))
        other = stack.enter_context(serving(workspace, tmp_path / "b", *options, 1, **topics.settings))
        is_first_half = rows.sensor <= "station-2"
        one.clean(rows[is_first_half].to_csv(index=False))
        until(lambda: other.get("/readyz").status == 200)
        other.clean(rows[~is_first_half].to_csv(index=False))
        until(
            lambda: len(sensors(one, "state=bad")) == 4 and len(sensors(one)) == 32 and sensors(one) == sensors(other)
        )
        answer = sensors(one)
    with serving(workspace, tmp_path / "c", *options, 1, **topics.settings) as later:
        until(lambda: sensors(later) == answer)
        later.clean(frame[7200:7600].to_csv(index=False))
        assert sensors(later, "state=bad") == []
