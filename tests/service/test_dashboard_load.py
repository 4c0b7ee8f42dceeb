"""Test that the dashboard's overview reports the load and the routing plan correctly, and that its advice works."""

import re
import time
import tomllib

import pytest
from playwright.sync_api import expect

from service.dashboard import timeline
from service.dashboard.storage import DASHBOARD
from service.dashboard.totals import RunningTotals
from service.storage.database import Database
from tests.support import PASSWORD, serving, until


def test_the_load_leaves_out_the_probes_and_the_tiles_outlast_the_batches(page, workspace, batches, tmp_path):
    with serving(workspace, tmp_path, "--workers", 1) as server:
        started = time.monotonic()
        rates = []
        for batch in batches[:1] * 24:
            server.clean(batch.body)
            time.sleep(0.2)
            rates.append(server.get("/dashboard/state").json()["scenario"]["streams"][0]["rate"])
        assert any(timing["is_probe"] for timing in server.get("/v1/timings").json())
        assert max(rates[8:]) < 1.6 * 24 / (time.monotonic() - started)

        page.goto(server.url)
        expect(page.locator("#tiles-age")).to_contain_text("These figures are of the last batches")
        assert "–" not in page.locator(".tiles").inner_text()


def test_batches_without_the_token_or_of_an_unknown_type_are_shown(page, workspace, tmp_path):
    with serving(workspace, tmp_path, "--workers", 1, token=PASSWORD) as server:
        page.goto(server.url)
        page.fill("[name=token]", PASSWORD)
        page.press("[name=token]", "Enter")
        expect(page.locator("#advice")).to_contain_text("CLEANLANE_TOKEN=YOUR_TOKEN cleanlane send")
        assert server.post("wind\n1").status == 401
        assert server.post("wind\n1", type="image/png", Authorization=f"Bearer {PASSWORD}").status == 415
        expect(page.locator("#headline")).to_have_text("Nothing is being cleaned: 2 batches were refused.")

        [cookie] = page.context.cookies()
        copied = {"Cookie": f"{cookie['name']}={cookie['value']}"}
        assert server.get("/v1/sensors", **copied).status == 200
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("#token")).to_be_visible()
        assert server.get("/v1/sensors", **copied).status == 401


@pytest.mark.parametrize("table", ["", "[routing]\nbeta = 2\n", "[routing.streams.readings]\nweight = 2\n"])
def test_the_best_quality_within_a_time_comes_with_settings_that_work(page, own_workspace, batches, table):
    file = own_workspace / "cleanlane.toml"
    file.write_text(text := f"{file.read_text()}\n{table}")
    with serving(own_workspace, own_workspace / "data", "--workers", 1) as server:
        server.clean(batches[0].body)
        page.goto(server.url)
        expect(page.locator("#in-force")).to_contain_text("β")
        page.get_by_label("best quality within").fill("0.001")
        expect(page.locator("#prediction")).to_contain_text("No feasible plan")
        expect(page.locator("#edits")).to_be_hidden()
        page.get_by_label("best quality within").fill("4000")
        expect(page.locator("#prediction")).to_contain_text(re.compile(r"best quality within 4\ss"))
        edit = page.locator("#toml").inner_text()
        file.write_text(text := text.replace("beta = 2", edit) if "in place of" in edit else text + edit)
        assert tomllib.loads(text)["routing"]["max_mean_response_time"] == 4
        until(lambda: server.routing()["scenario"].get("max_mean_response_time") == 4)

        page.get_by_role("button", name="Compare them").click()
        expect(page.locator("#lanes-summary")).to_contain_text("On your last 500 rows")
        assert page.errors == []


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"routing_max_failure": 0.001}, "more workers would not help"),
        ({"routing_p": "{ thorough = 0.7, fast = 0.3 }"}, "P gives a share to fast"),
    ],
)
def test_settings_that_no_plan_can_meet_are_named(page, workspace, tmp_path, setting, words):
    with serving(workspace, tmp_path, "--workers", 1, **setting) as server:
        page.goto(server.url)
        expect(page.locator("#problems")).to_contain_text(words)


def test_a_short_outage_is_drawn_on_the_long_charts_too(page, workspace, batches, tmp_path):
    totals = RunningTotals(database := Database(tmp_path, DASHBOARD))
    stopped = int(time.time()) - 40
    for second in range(stopped - 1000, stopped, 10):
        totals.add(second, {"seconds": 10, "timed": 1, "lane:fast": 1})
    database.close()
    with serving(workspace, tmp_path, "--workers", 1) as server:
        for span in timeline.SPANS:
            outages = until(lambda span=span: server.get(f"/dashboard/state?span={span}").json()["history"]["outages"])
            assert outages[-1][0] == stopped - 9
            assert outages[-1][1] >= stopped + 39
        page.goto(server.url + "/#overview?span=604800")
        expect(page.locator("#load")).to_contain_text("not running")
