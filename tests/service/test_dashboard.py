"""The live page, in a real browser."""

import io
import re

import pandas as pd
import pytest
from playwright.sync_api import expect

import cleanlane
from benchmarks.browser import chromium
from cleanlane.lane.changes import Changes
from cleanlane.tables.frames import FrameTable
from routing.estimates import LanePrior
from routing.planner import Policy
from routing.router import Router, StreamProfile
from service.control.dispatch import Dispatcher
from service.control.planning import Planning
from service.control.plans import NoPeers
from service.dashboard.recent import Recent
from service.dashboard.timeline import POINTS_KEPT, TimelineRecorder
from service.jobs.outcomes import Completion, Outcome, Status
from service.jobs.records import Job, Ticket
from tests.support import free_port, program, serving, until

NASTY = "<img onerror=a() src=x>"
CHARTS = ("tradeoff", "load", "lanes", "times", "failure", "backlog", "repairs", "trace")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium(program("chromium", "apt-get install chromium")) as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 1300, "height": 2200}) as page:
        page.errors = []
        page.urls = []
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("request", lambda request: page.urls.append(request.url))
        yield page


def traces(page, chart):
    """Each trace of a chart that has a value, by its name."""
    script = "id => (document.getElementById(id).data ?? []).filter(t => t.y.some(y => y != null)).map(t => t.name)"
    return page.evaluate(script, chart)


def test_the_page_fills_answers_what_if_and_keeps_text_as_text(page, frame, batches, tmp_path):
    def renamed(rows):
        return rows.rename(columns={"pm10": NASTY}).assign(sensor="<b>" + rows.sensor)

    cleanlane.tune(renamed(frame[:3000]), budget=0.1).save(tmp_path)
    bodies = (renamed(pd.read_csv(io.BytesIO(batch.body))).to_csv(index=False) for batch in batches * 20)
    with serving(tmp_path, tmp_path / "data") as server:
        page.goto(server.url)
        expect(page.locator("#headline")).to_have_text("No batches yet.")
        expect(page.locator("#load")).to_contain_text("No batches yet")

        def is_filled():
            server.clean(next(bodies))
            page.wait_for_timeout(100)
            return all(traces(page, chart) for chart in CHARTS)

        until(is_filled)
        assert {"attainable at this load", "always fast", "always thorough", "the plan"} < set(traces(page, "tradeoff"))
        expect(page.locator("#worker-table")).to_contain_text("worker-2")

        page.locator("#column").select_option(NASTY)
        expect(page.locator("#trace .ytitle")).to_contain_text(NASTY[:20])
        expect(page.locator("#repairs")).to_contain_text(NASTY[:20])
        expect(page.locator("#key")).to_contain_text("<b>station-1")
        page.locator("#hold").check()
        page.locator("#trace .point").first.hover(force=True)
        expect(page.locator("#trace .hovertext")).to_contain_text(
            re.compile("→ .*(missing|spike|stuck|slip|range|odds)")
        )
        assert page.locator("img, b").count() == 0

        page.locator("#beta").fill("-3")
        expect(page.locator("#toml")).to_contain_text("beta = 0.001")
        expect(page.locator("#prediction")).to_contain_text("100% fast")
        page.locator("#rate").evaluate("slider => slider.value = slider.max")
        page.locator("#rate").dispatch_event("input")
        expect(page.locator("#prediction")).to_contain_text("No feasible plan")
        page.locator("#workers").fill("9")
        expect(page.locator("#toml")).to_contain_text("workers = 9")
        assert "what if" in traces(page, "tradeoff")

        page.emulate_media(color_scheme="dark")
        page.set_viewport_size({"width": 380, "height": 800})
        until(lambda: page.evaluate("document.documentElement.scrollWidth") <= 380)
        assert page.errors == []
        assert all(url.startswith(server.url) for url in page.urls)


def test_dead_letters_are_listed_and_a_lost_connection_is_plain(page, workspace, topics, tmp_path):
    port = free_port()
    with serving(workspace, tmp_path, "--kafka", topics.broker, "--workers", 0, port=port, **topics.settings) as server:
        page.goto(server.url)
        expect(page.locator("#problems")).to_contain_text("No worker is running")
        topics.send(b'{"<i>": ')
        expect(page.locator("#dead-table")).to_contain_text("is not valid JSON")
        assert page.errors == []
    expect(page.locator("#connection")).to_have_text("Connection lost")
    with serving(workspace, tmp_path, "--workers", 1, port=port):
        expect(page.locator("#connection")).to_have_text("Live")
        expect(page.locator("#problems")).to_be_empty()


def test_the_history_is_bounded(stream, frame):
    router = Router(Policy(beta=1), [StreamProfile("readings", {"fast": LanePrior(0.01, 0.5)})])
    dispatcher = Dispatcher(router)
    timeline = TimelineRecorder(dispatcher, Planning(dispatcher, "a", NoPeers()))
    recent = Recent()
    table = FrameTable(frame[:2000])
    readings = stream.schema.read(table)
    for number in range(2 * POINTS_KEPT):
        job = Job(Ticket(str(number), "readings", 2000, "w", "fast", 0, 0, 0), table)
        recent.note_batch(job.ticket, stream.schema, readings)
        recent.note_completion(Completion.of(job, Outcome(Status.FAILED, "fast", Changes.none()), "w", (0, 1, 1)))
        timeline.close_point()
    assert len(timeline.since(0)) == POINTS_KEPT
    assert len(recent.dead_letters()) == 50
    assert 0 < recent._finished["readings"].cells <= 200_000 + readings.values.size


def test_the_page_asks_for_the_token_and_another_sites_page_gets_nothing(page, workspace, batches, tmp_path):
    token = {"CLEANLANE_TOKEN": "t0ken&=+"}
    with serving(workspace, tmp_path, "--workers", 1, env=token) as server:
        page.goto(server.url)
        for typed in ("wrong", token["CLEANLANE_TOKEN"]):
            page.locator("#token").fill(typed)
            page.get_by_role("button").click()
            expect(page.locator("body")).to_contain_text("That was not the token" if typed == "wrong" else "Live")
        assert token["CLEANLANE_TOKEN"] not in page.content() + str(page.context.cookies()) + "".join(page.urls)
        post = """url => fetch(url, {method: "POST", body: "wind\\n1", mode: "no-cors", credentials: "include"})
            .then(answer => answer.status)"""
        assert page.evaluate(post, "/v1/streams/readings/batches") == 401, "the cookie only reads"

    with serving(workspace, tmp_path, "--workers", 1) as server:
        page.goto(server.url.replace("127.0.0.1", "localhost") + "/healthz")  # to a browser, another site
        page.evaluate(post, server.url + "/v1/streams/readings/batches")
        assert (
            page.evaluate("url => fetch(url).then(r => r.text(), () => 'refused')", server.url + "/metrics")
            == "refused"
        )
        server.clean(batches[0].body)
        assert server.routing()["observed"]["batches"] == 1
