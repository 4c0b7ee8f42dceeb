"""Helpers that open the dashboard in a real browser, and that put a real nginx proxy in front of the service."""

import socket
import subprocess
from contextlib import contextmanager, suppress

from playwright.sync_api import expect

from tests.support import free_port, program, started, until

DESKTOP = {"viewport": {"width": 1300, "height": 2400}}
PHONE = {"viewport": {"width": 380, "height": 800}, "has_touch": True, "is_mobile": True}
NGINX = """
daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path {folder}; proxy_temp_path {folder};
  fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
  server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate {certificate};
    ssl_certificate_key {key};
    location /cleanlane/ {{ proxy_pass {url}/; proxy_set_header Host $http_host; }}
  }}
}}
"""
expect.set_options(timeout=45_000)


@contextmanager
def opened(browser, device=DESKTOP):
    """Yield a new browser page that records its errors in `errors`, and the URLs that it requests in `urls`."""
    with browser.new_page(ignore_https_errors=True, **device) as page:
        page.errors = []
        page.urls = []
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("request", lambda request: page.urls.append(request.url))
        yield page


def traces(page, chart):
    """Return the y values of each series (Plotly trace) in a dashboard chart, as a dict by the series' name.

    `chart` is the id of the chart's HTML element. A series that has no values is left out.
    """
    script = """id => Object.fromEntries(
        (document.getElementById(id).data ?? []).filter(t => t.y.some(y => y != null)).map(t => [t.name, t.y]))"""
    return page.evaluate(script, chart)


def layout(page, chart):
    return page.evaluate("id => document.getElementById(id).layout ?? {}", chart)


def row_with(page, table, *texts):
    rows = page.locator(f"#{table} tr")
    for text in texts:
        rows = rows.filter(has_text=text)
    return rows.first


@contextmanager
def behind_tls(url, certificate, folder):
    """Run nginx as a TLS proxy for the service at `url`, and yield the service's HTTPS address under /cleanlane/.

    The certificate's private key must be in a file named `key`, in the same folder as the certificate.
    """
    port = free_port()
    settings = NGINX.format(
        folder=folder, port=port, url=url, certificate=certificate, key=certificate.with_name("key")
    )
    (folder / "nginx.conf").write_text(settings)

    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    command = [program("nginx", "apt-get install nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]
    with started(command, stdout=subprocess.DEVNULL):
        until(is_listening)
        yield f"https://127.0.0.1:{port}/cleanlane/"
