"""Test the dashboard's list of devices that need attention, and a user's actions on it, in a real browser."""

import re
import time

import pandas as pd
import pytest
from playwright.sync_api import expect

import cleanlane
from tests.browser import PHONE, layout, opened, row_with, traces
from tests.support import edit_stream, metric, serving, until

FAST = "--workers", 1, "--lane", "fast"
SENSOR = "/#sensor?stream=readings&key=station-{}&column=pm25"


def with_frozen(rows, *stations):
    """Return a copy of the rows in which `pm25` and `no2` of the numbered stations are frozen from row 6,400 on."""
    rows = rows.copy()
    rows.loc[rows.sensor.isin([f"station-{n}" for n in stations]) & (rows.index >= 6400), ["pm25", "no2"]] = 21.7, 33.3
    return rows


@pytest.fixture
def server(own_workspace, frame, tmp_path):
    with serving(own_workspace, tmp_path / "data", *FAST, service_silent_intervals=0) as server:
        server.clean(with_frozen(frame[6000:7200], 2, 3).to_csv(index=False))
        yield server


def entries(page, id="work-list"):
    return page.locator(f"#{id} li")


def downloaded(page, button):
    with page.expect_download() as download:
        button.click()
    return pd.read_csv(download.value.path())


def test_a_device_is_one_entry_and_every_view_can_be_exported(page, own_workspace, frame, tmp_path, transport):
    topics, options, settings = transport
    body = with_frozen(frame[6000:7200], 2).to_csv(index=False)
    with serving(own_workspace, tmp_path / "data", *FAST, *options, service_silent_intervals=0, **settings) as server:
        topics.send(body.encode()) if topics else server.clean(body)
        page.goto(server.url + "/#work")
        expect(page.locator("#work-headline")).to_have_text("1 device needs attention.")
        expect(entries(page)).to_contain_text(
            [re.compile(r"station-2.*same value.*no2 \(frozen\), pm25.*Since 2025-03")]
        )
        expect(entries(page).get_by_role("img")).to_have_accessible_name(re.compile("no2 from 2025"))
        readings = downloaded(page, page.get_by_role("link", name="Export its readings"))
        assert (len(readings), set(readings.key)) == (300 * 8, {"station-2"})
        work = downloaded(page, page.get_by_role("link", name="Export the list"))
        assert work[["key", "columns"]].values.tolist() == [["station-2", "no2 (frozen), pm25 (frozen)"]]
        page.goto(server.url + "/#fleet?search=wind")
        assert len(downloaded(page, page.locator("#export-sensors"))) == 4
        page.goto(server.url + "/#review")
        assert "frozen" in set(downloaded(page, page.get_by_role("link", name="Export all episodes")).fault)
        page.goto(server.url + SENSOR.format(2))
        expect(page.locator("#trace-note")).to_contain_text("300 readings")
        page.get_by_role("button", name="Zoom in").click()
        expect(page.locator("#trace-note")).to_contain_text("120 readings")
        assert len(downloaded(page, page.locator("#export-readings"))) == 120 * 8
        assert page.errors == []


def test_this_is_normal_holds_for_the_whole_fleet_at_once_and_can_be_undone(page, server, frame):
    page.goto(server.url + "/#review")
    row_with(page, "review-table", "station-2", "pm25").get_by_role("button", name="This is normal").click()
    expect(page.locator("#outcome")).to_contain_text("That closed 2 open alarms.")
    assert {one["column"] for one in server.get("/v1/sensors?state=bad").json()} == {"no2"}
    expect(page.locator("#review-table")).not_to_contain_text("pm25")
    page.locator("#outcome").get_by_role("button", name="Undo").click()
    expect(page.locator("#outcome")).to_contain_text("2 alarms are open again")

    page.goto(server.url + SENSOR.format(3))
    page.get_by_role("button", name="This is normal").click()
    expect(page.locator("#sensor-state")).to_contain_text("pm25 is good")
    rows = pd.DataFrame(server.clean(with_frozen(frame[7200:7240], 2, 3).to_csv(index=False))["rows"])
    assert (rows.pm25.isna().sum(), rows.no2.isna().sum()) == (0, 20)
    page.goto(server.url + "/#review")
    row_with(page, "normal-table", "pm25", "frozen").get_by_role("button", name="Undo").click()
    expect(page.locator("#normal")).to_be_hidden()
    assert page.errors == []


def test_a_silent_device_is_one_entry_and_one_in_maintenance_raises_no_alarm(page, own_workspace, frame, tmp_path):
    rows = frame[6000:7200]
    with serving(own_workspace, tmp_path / "data", *FAST) as server:
        server.clean(rows[:400].to_csv(index=False))
        assert (
            server.label(
                {"key": "station-4", "column": "", "start": rows.time[6400], "end": "", "verdict": "maintenance"}
            ).status
            == 201
        )
        hours = iter(range(400, 1100, 4))

        def is_one_silent():
            start = next(hours)
            server.clean(rows[start : start + 2].to_csv(index=False))
            time.sleep(0.3)
            return server.get("/v1/sensors?state=silent").json()

        assert {one["key"] for one in until(is_one_silent)} == {"station-3"}
        page.goto(server.url + "/#work")
        expect(entries(page)).to_contain_text(["station-3 silentIt has stopped reporting", "station-4 maintenance"])
        expect(page.locator("#work-headline")).to_have_text("1 device needs attention.")
        assert server.get("/v1/episodes?key=station-4").json() == []

        server.clean(rows[1100:].to_csv(index=False))
        [silence] = server.get("/v1/episodes?key=station-3").json()
        assert (silence["start"], silence["end"]) == (rows.time[6398] + "Z", rows.time[7102] + "Z")
        page.goto(server.url + SENSOR.format(3))
        until(lambda: traces(page, "trace"))
        assert traces(page, "trace")["raw"].index(None) == 100


def test_a_verdict_settles_the_state_the_shading_and_the_review_even_when_the_episode_grows(page, server, frame):
    page.goto(server.url + "/#review")
    row_with(page, "review-table", "station-2", "pm25").get_by_role("link").click()
    page.select_option("#verdict", "sound")
    expect(page.locator("#sensor-state")).to_contain_text("pm25 is bad")
    page.click("#verdict-form button")
    expect(page.locator("#sensor-state")).to_contain_text("pm25 is good")
    expect(row_with(page, "episode-table", "frozen", "sound")).to_be_visible()
    until(lambda: [shape["y0"] for shape in layout(page, "trace").get("shapes", [])] == [0.96])
    server.clean(with_frozen(frame[7200:12_000], 2).to_csv(index=False))
    review = server.get("/dashboard/review").json()["episodes"]
    assert {one["column"] for one in review if one["key"] == "station-2"} == {"no2"}


def test_the_verdict_form_does_only_what_the_user_means(page, server):
    def fill(start, end, verdict="faulty"):
        page.fill("#verdict-start", start)
        page.fill("#verdict-end", end)
        page.select_option("#verdict", verdict)

    page.goto(server.url + SENSOR.format(2))
    fill("2025-03-05", "2025-03-06")
    page.check("#verdict-whole")
    page.goto(server.url + SENSOR.format(1).replace("pm25", "pm52"))
    expect(page.locator("#sensor-state")).to_contain_text("no column pm52")
    assert (page.is_checked("#verdict-whole"), page.input_value("#verdict")) == (False, "")
    fill("2025-03-05", "2025-03-06")
    page.click("#verdict-form button")
    expect(page.locator("#outcome")).to_contain_text("Choose one of the sensor's columns")
    assert server.get("/v1/labels").json() == []

    page.select_option("#column", "pm25")
    expect(page.locator("#sensor-state")).to_contain_text("pm25 is good")
    for period, words in (("2025-03-05", "being revised"), ("2020-01-01", "older readings are not revised")):
        fill(period, period)
        page.click("#verdict-form button")
        expect(page.locator("#outcome")).to_contain_text(words)
    fill("2025-03-05 12:00", "2025-03-07", "sound")
    page.click("#verdict-form button")
    expect(page.locator("#outcome")).to_contain_text(
        '"faulty" on "pm25" of "station-1" from 2025-03-05T00:00:00Z until'
    )

    expect(page.locator("#verdict-table button")).to_have_count(2)
    page.locator("#verdict-table button").first.dblclick(delay=150)
    expect(page.locator("#verdict-table button")).to_have_count(1)
    page.locator("#outcome").get_by_role("button", name="Undo").click()
    expect(page.locator("#verdict-table button")).to_have_count(2)


def test_a_sensors_view_stays_live_under_the_pointer_and_never_shows_anothers_data(page, server, frame):
    page.set_viewport_size({"width": 1280, "height": 600})
    page.goto(server.url + SENSOR.format(2))
    until(lambda: traces(page, "trace"))
    expect(page.locator("#trace")).to_have_accessible_name(re.compile(r"A chart of pm25.*raw: from [\d.]+ to"))
    page.locator("#trace").hover()
    server.clean(frame[7200:7240].to_csv(index=False))
    expect(page.locator("#trace-note")).to_contain_text("310 readings")
    before = page.evaluate("scrollY")
    page.mouse.wheel(0, 200)
    until(lambda: page.evaluate("scrollY") > before)

    page.route("**/dashboard/sensor?*", lambda route: route.abort())
    page.goto(server.url + SENSOR.format(1))
    expect(page.locator("#problems")).to_contain_text("could not be renewed")
    expect(page.locator("#trace")).to_be_hidden()
    assert "frozen" not in page.locator("#sensor-view").inner_text()


@pytest.mark.parametrize("view", ["/#overview", "/#work", "/#fleet", "/#review", SENSOR.format(2)])
def test_words_stay_whole_on_a_desktop_and_controls_can_be_touched_on_a_phone(browser, server, view):
    broken = """() => [...document.querySelectorAll("main:not([hidden]) td:not(.long)")].filter(cell => {
        const range = new Range();
        range.selectNodeContents(cell);
        return !cell.children.length && range.getClientRects().length > 1;
    }).map(cell => cell.textContent)"""
    small = """() => [...document.querySelectorAll("button, select, input:not([type=checkbox]), nav a, td a, a.button")]
        .filter(one => one.offsetParent && one.getBoundingClientRect().height < 43.5).map(one => one.outerHTML)"""
    for device, script in (({"viewport": {"width": 1280, "height": 800}}, broken), (PHONE, small)):
        with opened(browser, device) as page:
            page.goto(server.url + view)
            expect(page.locator("main:visible .state").first).to_be_visible()
            assert page.evaluate(script) == []
            assert page.evaluate("document.documentElement.scrollWidth") <= device["viewport"]["width"]


def test_the_tuning_report_fits_a_phone(browser, frame, tmp_path):
    cleanlane.tune(frame[:2000], budget=0.001).save(tmp_path)
    with opened(browser, PHONE) as page:
        page.set_content((tmp_path / "report-readings.html").read_text())
        assert (
            page.evaluate(
                "Math.max(...[...document.querySelectorAll('td')].map(one => one.getBoundingClientRect().right))"
            )
            <= 380
        )


def test_a_column_that_passes_through_counts_as_unchecked_and_its_old_name_is_not_missing(
    own_workspace, frame, tmp_path
):
    edit_stream(own_workspace, refit_seconds=0)
    in_fahrenheit = frame[6400:7200].assign(temperature=lambda rows: (1.8 * rows.temperature + 32).round(1))
    with serving(own_workspace, tmp_path / "data", *FAST, service_silent_intervals=0) as server:
        server.clean(frame[6000:6400].to_csv(index=False))
        server.clean(in_fahrenheit.rename(columns={"temperature": "temperature_f"}).to_csv(index=False))
        assert server.get("/dashboard/work").json()["entries"] == []
        assert server.get("/v1/sensors?column=temperature").json() == []
        assert metric(server, "values_total") == 1200 * 8
        figures = until(lambda: server.get("/dashboard/state").json()["present"]["last_figures"])
        assert figures["flags"]["unchecked"] == 800


def test_the_first_screen_shows_the_three_broken_rooms_and_each_can_be_exported(page, shared, tmp_path):
    rooms = pd.read_csv(shared / "data/faults/rooms/raw.csv.gz")
    cleanlane.tune(rooms[: int(0.4 * len(rooms))], budget=5).save(tmp_path)
    with serving(tmp_path, tmp_path / "data", *FAST) as server:
        for start in range(0, len(rooms), 5000):
            server.clean(rooms[start : start + 5000].to_csv(index=False))
        page.set_viewport_size({"width": 1280, "height": 800})
        page.goto(server.url)
        for key, column in (("r419", "temperature"), ("r668", "light"), ("r648", "co2")):
            entry = entries(page, "worst-list").filter(has_text=key)
            expect(entry).to_contain_text(column)
            expect(entry).to_be_in_viewport()
            readings = downloaded(page, entry.get_by_role("link", name="Export its readings"))
            assert readings.raw[readings.column == column].count() == rooms[column][rooms.key == key].count()
        assert server.get("/dashboard/work").json()["total"] <= 5
