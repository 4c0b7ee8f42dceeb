"""Test the dashboard's views of all sensors and of a single sensor, in a real browser."""

import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import cleanlane
from tests.browser import PHONE, layout, opened, row_with, traces
from tests.support import edit_stream, serving, until

OTHERS = 3000  # sensors that report once


@pytest.fixture(scope="module")
def server(frame, tmp_path_factory):
    """Yield a running service that has already cleaned a fleet's readings, some of them faulty.

    The column `pm25` of station-2 has frozen. station-1 has a misspelt `site`, and a reading that is dated 1971.
    """
    folder = tmp_path_factory.mktemp("fleet")
    frame = frame.assign(site=np.where(frame.sensor == "station-1", "harbour", "airport"))
    cleanlane.tune(frame[:6000], key="sensor", budget=0.001).save(folder)
    edit_stream(folder, columns={"site": {"allowed": ["harbour", "airport"]}})
    rows = frame[6000:].copy()
    rows.loc[(rows.sensor == "station-2") & (rows.index >= 14_000), "pm25"] = 21.7
    rows.loc[15_000, "site"] = "harbor"
    others = pd.concat([frame[-1:]] * OTHERS).assign(sensor=[f"mast-{number}" for number in range(OTHERS)])
    with serving(folder, folder / "data", "--workers", 1, "--lane", "fast", service_silent_intervals=0) as server:
        for start in range(0, len(rows), 500):
            server.clean(rows[start : start + 500].to_csv(index=False))
        server.clean(rows[:1].assign(time="1971-01-01T00:00:00").to_csv(index=False))
        server.clean(others.to_csv(index=False))
        until(lambda: server.get("/dashboard/sensor?stream=readings&key=mast-0").json()["trace"])
        yield server


def window(page):
    start, end = layout(page, "trace")["xaxis"]["range"]
    return pd.Timestamp(start), pd.Timestamp(end)


def test_the_worst_come_first_and_any_sensor_can_be_found(page, server):
    page.goto(server.url)
    expect(page.locator("#worst-list li").first).to_contain_text(re.compile(r"station-2 bad.*pm25 \(frozen\)"))
    expect(page.locator("#advice")).to_contain_text("a problem.")
    page.locator("#to-fleet").click()
    expect(page.locator("#fleet-headline")).to_contain_text("of 3,004 sensors")
    expect(page.locator("#fleet-table tr").nth(1)).to_contain_text("station-2pm25badfrozen")
    page.get_by_role("button", name="Next").click()
    expect(page.locator("#page-note")).to_contain_text("51 to 100 of 24,032")
    page.get_by_label("Search").fill("MAST-1777")
    expect(page.locator("#page-note")).to_contain_text("1 to 8 of 8")
    page.reload()
    row_with(page, "fleet-table", "mast-1777", "unchecked").get_by_role("link").click()
    expect(page.locator("#trace-note")).to_contain_text("1 reading.")
    assert page.errors == []


def test_a_sensors_chart_has_all_that_is_kept_and_its_address_holds_the_view(page, server):
    page.goto(server.url + "/#sensor?stream=readings&key=station-2")
    expect(page.locator("#sensor-state")).to_contain_text("pm25 is bad (frozen) since")
    expect(page.locator("#trace-note")).to_contain_text("2,500 readings")
    expect(row_with(page, "flag-table", "bad", "21.7", "no value")).to_contain_text("has not moved")
    until(lambda: "bad" in traces(page, "trace"))
    assert layout(page, "trace")["shapes"]

    start, end = window(page)
    page.get_by_role("button", name="Zoom in").click()
    expect(page.locator("#trace-note")).to_contain_text("outside the time shown")
    until(lambda: window(page)[0] > start)
    zoomed = window(page)
    assert zoomed[1] < end
    box = page.locator("#trace").bounding_box()
    address = page.url
    page.mouse.move(box["x"] + 300, box["y"] + 150)
    page.mouse.down()
    page.mouse.move(box["x"] + 600, box["y"] + 150, steps=5)
    page.mouse.up()
    page.wait_for_url(lambda url: url != address)
    dragged = window(page)
    assert dragged[0] < zoomed[0]
    page.reload()
    until(lambda: layout(page, "trace"))
    assert abs(window(page)[0] - dragged[0]) < pd.Timedelta(seconds=1)
    assert page.errors == []


def test_a_late_reading_leaves_the_chart_whole_and_text_is_listed(page, server):
    page.goto(server.url + "/#sensor?stream=readings&key=station-1&column=wind")
    expect(page.locator("#trace-note")).to_contain_text("2,500 readings. 1 more outside")
    page.locator("#column").select_option("site")
    expect(row_with(page, "flag-table", "harbor")).to_be_visible()
    page.goto(server.url + "/#sensor?stream=readings&key=nobody")
    expect(page.locator("#sensor-state")).to_have_text("No such sensor has reported.")
    assert page.errors == []


@pytest.mark.parametrize(
    ("view", "chart"), [("overview", "tradeoff"), ("sensor?stream=readings&key=station-2", "trace"), ("fleet", None)]
)
def test_on_a_phone_nothing_is_cut_off_and_a_swipe_on_a_chart_scrolls(browser, server, view, chart):
    with opened(browser, PHONE) as page:
        page.goto(f"{server.url}/#{view}")
        expect(page.locator("main:visible .state").first).to_be_visible()
        cut_off = """() => [...document.querySelectorAll("main:not([hidden]) td")].filter(
            cell => cell.scrollWidth > cell.clientWidth + 1 || cell.getBoundingClientRect().right > 380).length"""
        assert page.evaluate(cut_off) == 0
        if chart:
            page.locator(f"#{chart} .main-svg").first.scroll_into_view_if_needed()
            before = page.evaluate("scrollY")
            box = page.locator(f"#{chart}").bounding_box()
            screen = page.context.new_cdp_session(page)
            for step, type in enumerate(["touchStart", *["touchMove"] * 8]):
                finger = {"x": 200, "y": box["y"] + 250 - 20 * step}
                screen.send("Input.dispatchTouchEvent", {"type": type, "touchPoints": [finger]})
            screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
            until(lambda: page.evaluate("scrollY") > before + 50)
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
