"""Test users' verdicts on sensors in a running service, and the revised results that they cause.

The verdicts are given over HTTP, by a command and in a browser.
"""

import io
import json
import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.browser import layout, row_with
from tests.support import PASSWORD, cleanlane, metric, serving, until, write_labels
from tests.topics import header

FAST = "--workers", 1, "--lane", "fast"
FAULTY = {
    "key": "station-1",
    "column": "no2",
    "start": "2025-03-10T03:00",
    "end": "2025-03-10T06:00",
    "verdict": "faulty",
}


@pytest.fixture
def days(frame):
    """Return one CSV batch for each day from 2025-03-08 to 2025-03-12."""
    rows = frame[frame.time.between("2025-03-08", "2025-03-13")]
    return [day.to_csv(index=False) for _, day in rows.groupby(rows.time.str[:10])]


def emptied(rows):
    return [(row["sensor"], row["time"][8:13]) for row in rows if row["no2"] is None]


@pytest.mark.slow
def test_a_verdict_holds_at_once_and_revises_only_the_batches_that_it_affects(transport, own_workspace, days, tmp_path):
    _, options, settings = transport
    covered = [("station-1", f"10T0{hour}") for hour in (3, 4, 5, 6)]
    with serving(own_workspace, tmp_path, *FAST, *options, **settings) as server:
        ids = [server.clean(day)["id"] for day in days]
        first = server.get(f"/v1/batches/{ids[2]}/rows").json()

        def revisions():
            return [server.finished(id)["revision"] for id in ids]

        answer = server.label(FAULTY)
        assert answer.status == 201
        assert emptied(server.clean(days[2])["rows"]) == covered
        until(lambda: revisions() == [1, 1, 2, 1, 1])
        assert emptied(server.get(f"/v1/batches/{ids[2]}/rows").json()) == covered
        assert server.finished(ids[2])["unrepaired"] == 4
        assert server.get("/v1/labels?key=station-1").json() == answer.json()
        assert server.get("/v1/labels?key=station-2").json() == []

        assert server.http.request("DELETE", f"{server.url}/v1/labels/{answer.json()[0]['id']}").status == 204
        until(lambda: revisions() == [1, 1, 3, 1, 1])
        assert server.get(f"/v1/batches/{ids[2]}/rows").json() == first

    drift = "--column", "no2", "--start", "2025-03-11", "--end", "2025-03-12T23:00", "--reading", 30, "--reference", 35
    cleanlane("label", "drift", "--using", own_workspace, "--key", "station-4", *drift)
    with serving(own_workspace, tmp_path, *FAST, *options, **settings) as server:
        until(lambda: revisions() == [1, 1, 3, 2, 2])
        last = server.get(f"/v1/batches/{ids[4]}/rows").json()[-1]
        assert last["no2"] == pytest.approx(pd.read_csv(io.StringIO(days[4])).no2.iloc[-1] + 5)
    explained = json.loads(cleanlane("explain", ids[2], "--using", own_workspace, "--data", tmp_path, "--json").stdout)
    assert [(one["revision"], one["is_same"]) for one in explained["revisions"]] == [(1, True), (2, True), (3, True)]


def test_a_batch_that_was_queued_or_passed_on_raw_when_a_verdict_came_is_revised_too(own_workspace, days, tmp_path):
    settings = {"routing_discard": "true", "routing_p": "{fast=0.5,discard=0.5}"}
    with serving(own_workspace, tmp_path, "--workers", 1, **settings) as server:
        with server.frozen_workers():
            records = [server.post(days[2]).json() for _ in range(20)]
            assert server.label(FAULTY).status == 201
        assert {record["status"] for record in records} == {"queued", "discarded"}
        for record in records:
            until(lambda id=record["id"]: server.finished(id)["revision"] == 2)
            assert len(emptied(server.get(f"/v1/batches/{record['id']}/rows").json())) == 4
        until(lambda: metric(server, "revisions_total") == len(records))


@pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])
def test_on_kafka_only_the_changed_messages_come_again(topics, own_workspace, days, tmp_path, delivery):
    readings = pd.read_csv(io.StringIO(days[2])).to_dict("records")
    options = *FAST, "--kafka", topics.broker
    with serving(own_workspace, tmp_path, *options, kafka_delivery=delivery, **topics.settings) as server:
        sources = topics.produce([(reading["sensor"], json.dumps(reading)) for reading in readings])
        first = topics.read("out.readings", len(readings))
        assert server.label(FAULTY).status == 201
        [later] = topics.produce([("station-1", json.dumps(readings[12]))])
        assert json.loads(topics.read("out.readings", len(readings) + 1)[later].value)["no2"] is None
        expected = [sources[4 * hour] for hour in (3, 4, 5, 6)] if delivery == "at_least_once" else []
        again = topics.read("out.readings", len(expected), revision="2")
    assert sorted(again) == sorted(expected)
    assert len(topics.consume("out.readings")) == len(readings) + 1 + len(expected)
    for source, record in again.items():
        assert json.loads(record.value) == json.loads(first[source].value) | {"no2": None}
        assert (record.key, record.timestamp) == (first[source].key, first[source].timestamp)
        assert header(record, "model") == header(first[source], "model")
        explained = cleanlane("explain", source, "--using", own_workspace, "--data", tmp_path).stdout
        assert ("marked faulty" in explained, explained.count("it is the same")) == (True, 2)


def test_a_wrong_verdict_is_refused_by_its_row_and_a_wrong_file_leaves_the_old_ones(own_workspace, days, tmp_path):
    with serving(own_workspace, tmp_path, *FAST) as server:
        for wrong, said in (
            ({"key": "station-9"}, 'row 2: no sensor "station-9" is known'),
            ({"column": "no3"}, 'row 2: "no3" is no column'),
            ({"verdict": "sound"}, 'row 2 says "sound" of a time for which the request, row 1 says "faulty"'),
            ({"stream": "other"}, 'row 2: the workspace has no stream "other"'),
        ):
            answer = server.label(FAULTY, FAULTY | wrong)
            assert (answer.status, said in answer.json()["detail"]) == (400, True), answer.data
        assert not (own_workspace / "labels.csv").exists()

        server.clean(days[0].replace("station-4", "station-9"))
        assert server.label(FAULTY, FAULTY | {"key": "station-9"}).status == 201
        assert server.label(FAULTY | {"key": "station-10"}, query="?new_sensor=true").status == 201
        assert 'row 3: no sensor "station-10"' in server.get("/dashboard/status").json()["problems"][0]

        write_labels(own_workspace, "station-1,no2,soon,,faulty")
        assert len(emptied(server.clean(days[2])["rows"])) == 4
        assert "labels.csv, row 1" in server.get("/dashboard/status").json()["problems"][0]


def test_writing_needs_the_token_and_another_sites_page_cannot(own_workspace, tmp_path):
    bearer = {"Authorization": f"Bearer {PASSWORD}"}
    with serving(own_workspace, tmp_path, *FAST, token=PASSWORD) as server:
        signed_in = server.http.request(
            "POST", server.url + "/", body=f"token={PASSWORD}", headers={"Accept": "text/html"}
        )
        cookie = signed_in.headers["Set-Cookie"].partition(";")[0]
        assert server.get("/v1/labels", Cookie=cookie).status == 200
        assert server.label(FAULTY, Cookie=cookie).status == 401
        assert server.label(FAULTY, Origin="https://other.example", **bearer).status == 403
        [added] = server.label(FAULTY, **bearer).json()
        removal = server.http.request("DELETE", f"{server.url}/v1/labels/{added['id']}", headers={"Cookie": cookie})
        assert removal.status == 401


def test_verdicts_are_added_listed_and_removed_by_command(own_workspace, days, tmp_path):
    using = "--using", own_workspace
    period = "--start", FAULTY["start"], "--end", FAULTY["end"]
    cleanlane("label", "add", "faulty", *using, "--key", "station-1", "--column", "NO2", *period, "--note", "[red]ice")
    assert "--new-sensor" in cleanlane("label", "add", "sound", *using, "--key", "station-9", status=2).stderr
    assert "row 1 says" in cleanlane("label", "add", "sound", *using, *period, status=2).stderr
    pd.DataFrame([FAULTY | {"key": "station-2"}]).to_excel(tmp_path / "more.xlsx", index=False)
    cleanlane("label", "import", tmp_path / "more.xlsx", *using)
    assert "[red]ice" in cleanlane("label", "list", *using).stdout
    cleanlane("label", "remove", 1, *using)
    rows = pd.read_csv(io.StringIO(cleanlane("clean", "-", *using, stdin=days[2]).stdout))
    assert rows.sensor[rows.no2.isna()].tolist() == ["station-2"] * 4


def test_a_doubt_is_reviewed_and_a_period_is_dragged_over_in_a_browser(own_workspace, frame, page, tmp_path):
    rows = frame[6000:8400].copy()
    rows.loc[(rows.sensor == "station-2") & rows.time.between("2025-03-10", "2025-03-16"), "pm25"] = 21.7
    rows.loc[(rows.sensor == "station-1") & (rows.time > "2025-03-20"), "pressure"] += 60
    with serving(own_workspace, tmp_path, *FAST, token=PASSWORD) as server:
        server.headers = {"Authorization": f"Bearer {PASSWORD}"}
        id = server.clean(rows.to_csv(index=False))["id"]
        page.goto(server.url + "/#review")
        page.fill("[name=token]", PASSWORD)
        page.press("[name=token]", "Enter")
        page.click("#to-review")
        expect(page.locator("#review-table tr").nth(1)).to_contain_text("station-1pressuresuspect")
        expect(page.locator("#review-table tr").last).to_contain_text("frozen")

        page.click("#review-table a >> nth=0")
        expect(page.locator("#verdict-start")).to_have_value("2025-03-20 00:00:00")
        page.select_option("#verdict", "sound")
        page.click("#verdict-form button")
        expect(page.locator("#outcome")).to_contain_text("token is missing")
        page.fill("#verdict-token", PASSWORD)
        page.fill("#verdict-note", "<b>moved</b>")
        page.click("#verdict-form button")
        expect(row_with(page, "verdict-table", "sound", "<b>moved</b>")).to_be_visible()
        page.click("text=Next episode to review")
        expect(page.locator("#sensor-name")).to_contain_text("station-2")

        page.goto(server.url + "/#sensor?stream=readings&key=station-3&column=ozone")
        page.click("#marking")
        until(lambda: layout(page, "trace").get("dragmode") == "select")
        box = page.locator("#trace .nsewdrag").bounding_box()
        page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + 100)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 100, steps=5)
        page.mouse.up()
        expect(page.locator("#verdict-start")).to_have_value(re.compile("2025-03-14"))
        page.select_option("#verdict", "faulty")
        page.click("#verdict-form button")
        expect(row_with(page, "flag-table", "bad", "marked faulty")).to_be_visible()
        revised = pd.DataFrame(server.get(f"/v1/batches/{id}/rows").json())
        assert revised.ozone[revised.sensor == "station-3"].isna().mean() == pytest.approx(0.2, abs=0.01)

        page.click("#verdict-table button")
        expect(page.locator("#flag-table")).not_to_contain_text("marked faulty")
    assert [error for error in page.errors if "401" not in error and "ERR_CONNECTION" not in error] == []
