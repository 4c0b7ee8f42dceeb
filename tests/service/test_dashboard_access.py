"""Test signing in to the dashboard, in a real browser."""

from playwright.sync_api import expect

from tests.browser import behind_tls
from tests.support import serving


def sign_in(page, url, token):
    page.goto(url)
    page.locator("#token").fill(token)
    page.get_by_role("button").click()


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


def test_all_works_behind_a_tls_proxy_and_two_services_on_a_host_are_signed_in_apart(
    page, workspace, batches, secure_listener, tmp_path
):
    with (
        serving(workspace, tmp_path / "a", "--workers", 1, env={"CLEANLANE_TOKEN": "first"}) as server,
        serving(workspace, tmp_path / "b", "--workers", 1, env={"CLEANLANE_TOKEN": "second"}) as other,
        behind_tls(server.url, secure_listener.certificate, tmp_path) as url,
    ):
        server.headers = {"Authorization": "Bearer first"}
        server.clean(batches[0].body)
        sign_in(page, url + "#sensor?stream=readings&key=station-2", "first")
        expect(page.locator("#trace-note")).to_contain_text("125 readings")
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
        sign_in(page, other.url, "second")
        expect(page.locator("#connection")).to_have_text("Live")

        page.urls.clear()
        page.goto(url + "docs")
        page.get_by_role("button", name="Authorize").click()
        page.locator(".auth-container input").fill("first")
        page.get_by_role("button", name="Apply credentials").click()
        page.get_by_role("button", name="Close").last.click()
        page.get_by_text("/v1/dead/replay").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"replayed": 0')
        assert all(asked.startswith((url, "data:")) for asked in page.urls)

        page.goto(url)
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("#token")).to_be_visible()
        page.goto(other.url)
        expect(page.locator("#connection")).to_have_text("Live")
