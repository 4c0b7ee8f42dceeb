"""A helper that runs a real Prometheus with the deployment's configuration, to scrape a service every second."""

import subprocess
from contextlib import contextmanager, suppress

import urllib3

from tests.support import ROOT, free_port, program, started

FILES = ROOT / "deploy/prometheus"


@contextmanager
def scraping(url, folder, *, alerts_wait=True):
    """Run Prometheus against the service at `url`, and yield a function that returns the result of a PromQL query.

    If `alerts_wait` is false, an alert that normally waits for one minute fires after one second.
    """
    address = f"127.0.0.1:{free_port()}"
    alerts = (FILES / "alerts.yml").read_text()
    (folder / "alerts.yml").write_text(alerts if alerts_wait else alerts.replace("for: 1m", "for: 1s"))
    config = (FILES / "prometheus.yml").read_text().replace("serve:8000", url.removeprefix("http://"))
    (folder / "prometheus.yml").write_text(config.replace("5s", "1s"))

    def found(query):
        with suppress(urllib3.exceptions.HTTPError):
            answer = urllib3.request("GET", f"http://{address}/api/v1/query", fields={"query": query}, retries=False)
            assert answer.status in (200, 503), answer.data
            return answer.status == 200 and answer.json()["data"]["result"]

    options = [
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/series",
        f"--web.listen-address={address}",
    ]
    with started([program("prometheus", "apt-get install prometheus"), *options], stderr=subprocess.DEVNULL):
        yield found
