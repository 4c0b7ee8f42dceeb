"""Test the dashboard's overview page in a real browser. The page must never claim anything that is untrue."""

import io
import re
import time

import pandas as pd
import pytest
from playwright.sync_api import expect

import cleanlane
from tests.browser import layout, row_with, traces
from tests.support import edit_stream, free_port, serving, until

NASTY = "<img onerror=a() src=x>"
CHARTS = ("tradeoff", "quality", "load", "lanes", "times", "failure", "backlog", "repairs")


def test_the_page_fills_answers_what_if_and_keeps_text_as_text(page, frame, batches, tmp_path):
    def renamed(rows):
        return rows.rename(columns={"pm10": NASTY}).assign(sensor="<b>" + rows.sensor)

    cleanlane.tune(renamed(frame[:3000]), budget=0.1).save(tmp_path)
    bodies = (renamed(pd.read_csv(io.BytesIO(batch.body))).to_csv(index=False) for batch in batches * 20)
    with serving(tmp_path, tmp_path / "data") as server:
        page.goto(server.url)
        expect(page.locator("#headline")).to_have_text("No batches yet.")
        expect(page.locator("#load")).to_contain_text("No batches")

        def is_filled():
            server.clean(next(bodies))
            page.wait_for_timeout(100)
            return all(traces(page, chart) for chart in CHARTS)

        until(is_filled)
        assert {"attainable at this load by p* alone", "always fast", "always thorough", "the plan"} < set(
            traces(page, "tradeoff")
        )
        assert {"good", "repaired"} <= set(traces(page, "quality"))
        expect(page.locator("#worker-table")).to_contain_text("worker-2")
        expect(page.locator("#repairs")).to_contain_text(NASTY[:20])

        expect(page.locator("#in-force")).to_contain_text(f"β = {server.routing()['scenario']['beta']:g} s")
        page.get_by_role("slider", name="Weight of quality").fill("-3")
        expect(page.locator("#toml")).to_contain_text("beta = 0.001")
        expect(page.locator("#prediction")).to_contain_text("100% fast")
        page.get_by_role("slider", name="Batches a second").evaluate("slider => slider.value = slider.max")
        page.locator("#rate").dispatch_event("input")
        expect(page.locator("#prediction")).to_contain_text("No feasible plan")
        assert '"discard"' not in page.locator("#prediction").inner_text()
        page.get_by_role("slider", name="Workers").fill("9")
        expect(page.locator("#remarks")).to_contain_text("--workers 9")
        assert "what if" in traces(page, "tradeoff")

        page.get_by_role("link", name="Sensors", exact=True).click()
        row_with(page, "fleet-table", "<b>station-1", NASTY).get_by_role("link").click()
        expect(page.locator("#sensor-name")).to_contain_text("<b>station-1")
        expect(page.locator("#trace .ytitle")).to_contain_text(NASTY[:20])
        page.locator("#trace .point").last.hover(force=True)
        expect(page.locator("#trace .hovertext")).to_contain_text("→")
        assert page.locator("img, b").count() == 0

        page.emulate_media(color_scheme="dark")
        page.set_viewport_size({"width": 380, "height": 800})
        until(lambda: page.evaluate("document.documentElement.scrollWidth") <= 380)
        assert page.errors == []
        assert all(url.startswith(server.url) for url in page.urls)


def test_refusals_flag_only_pins_and_an_uncleaned_column_are_told_as_they_are(page, own_workspace, frame, batches):
    edit_stream(own_workspace, flag_only=True, refit_seconds=0)
    with serving(own_workspace, own_workspace / "data", "--workers", 1, "--lane", "thorough") as server:
        for row in range(3):
            assert server.post(f"time,wind\nday {row},1").status == 400
        page.goto(server.url)
        expect(page.locator("#headline")).to_have_text("Nothing is being cleaned: 3 batches were refused.")
        expect(row_with(page, "refusal-table", "400")).to_contain_text("day 2")

        server.clean(batches[0].body)
        expect(page.locator("#headline")).to_contain_text("Flagging, but not changing,")
        expect(page.locator("#failure-name")).to_have_text("Planted error left, if repaired")

        page.locator("#beta").fill("-3")
        expect(page.locator("#prediction")).to_contain_text("100% thorough")
        expect(page.locator("#remarks")).to_contain_text("The lanes are pinned, so this aim changes nothing")
        expect(page.locator("#edits")).to_be_hidden()

        in_fahrenheit = frame[6500:7000].assign(temperature=lambda rows: (1.8 * rows.temperature + 32).round(1))
        server.clean(in_fahrenheit.rename(columns={"temperature": "temperature_f"}).to_csv(index=False))
        expect(page.locator("#problems")).to_contain_text('passes "temperature_f" through uncleaned')
        expect(page.locator("#schema-table")).to_contain_text("through uncleaned")

        page.goto(server.url + "/#sensor?stream=readings&key=station-1&column=pm25")
        expect(page.locator("#flag-table")).to_contain_text("left as it came")
        until(lambda: {"suspect", "bad", "missing"} & set(traces(page, "trace")))
        assert traces(page, "trace")["cleaned"] == traces(page, "trace")["raw"]


def test_a_slow_fleet_fills_the_page_which_keeps_its_history_and_shows_an_outage(page, workspace, batches, tmp_path):
    port = free_port()
    with serving(workspace, tmp_path, "--workers", 1, port=port) as server:
        server.clean(batches[0].body)
        page.goto(server.url)
        time.sleep(7)
        server.clean(batches[1].body)
        expect(page.locator("#headline")).to_contain_text(re.compile(r"Cleaning a batch every \d+\ss"))
        page.wait_for_timeout(6000)
        assert "–" not in page.locator(".tiles").inner_text()
        assert all(traces(page, chart) for chart in CHARTS)
        server.kill()
    expect(page.locator("#connection")).to_have_text("Connection lost")
    time.sleep(4)
    with serving(workspace, tmp_path, "--workers", 1, port=port):
        expect(page.locator("#connection")).to_have_text("Live")
        expect(page.locator("#problems")).to_be_empty()
        page.reload()
        until(lambda: layout(page, "load").get("shapes"))
        finished = traces(page, "load")["finished"]
        assert any(finished[: finished.index(None)]), "the line breaks at the outage, and what came before is there"
        expect(page.locator("#load")).to_contain_text("not running")


@pytest.mark.parametrize("transport", ["embedded", "kafka"])
def test_the_dead_letters_are_those_of_the_api_after_a_restart_and_a_replay(
    page, own_workspace, frame, tmp_path, request, transport
):
    topics = request.getfixturevalue("topics") if transport == "kafka" else None
    options = ("--workers", 1, "--kafka", topics.broker) if topics else ("--workers", 1)
    settings = topics.settings if topics else {}
    edit_stream(own_workspace, checks=[{"rule": "pm25 > pm10", "otherwise": "drop"}])
    with serving(own_workspace, tmp_path, *options, **settings) as server:
        server.clean(frame[6000:6004].to_csv(index=False))
        [letter] = until(lambda: server.get("/v1/dead").json())
    edit_stream(own_workspace, checks=[])
    with serving(own_workspace, tmp_path, *options, **settings) as server:
        page.goto(server.url)
        expect(page.locator("#dead-table")).to_contain_text(letter["source"])
        page.goto(server.url + "/#sensor?stream=readings&key=station-1&column=wind")
        expect(row_with(page, "flag-table", "dropped")).to_contain_text("pm25 > pm10")
        until(lambda: "dropped" in traces(page, "trace"))
        assert "cleaned" not in traces(page, "trace")

        assert server.http.request("POST", server.url + "/v1/dead/replay").json()["replayed"] == 1
        page.goto(server.url + "/#overview")
        expect(page.locator("#dead-table")).to_have_text("None.")


def test_a_service_without_workers_and_its_unreadable_messages_are_shown(page, workspace, topics, tmp_path):
    with serving(workspace, tmp_path, "--kafka", topics.broker, "--workers", 0, **topics.settings) as server:
        page.goto(server.url)
        expect(page.locator("#problems")).to_contain_text("No worker is running")
        topics.send(b'{"<i>": ')
        expect(page.locator("#dead-table")).to_contain_text("is not valid JSON")
        expect(page.locator("#headline")).to_contain_text("1 message went to the dead letters")
        assert page.errors == []
