"""What an open dashboard costs in throughput: its requests alone, and with Chromium drawing on the same cores."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import Event, Thread

from benchmarks.browser import chromium
from benchmarks.common import spread, two_stations
from benchmarks.http_rate import FAST_LANE, service_rate
from service.loadtest.client import Client, local_service

ROUNDS = 8
SECONDS = 4
POLL_SECONDS = 2  # as in the page


@contextmanager
def polling(client: Client) -> Iterator[None]:
    """The page's own requests at its own pace: all that a browser on another machine costs."""
    stopping = Event()

    def poll() -> None:
        while not stopping.is_set():
            client.get(f"/dashboard/state?since={time.time() - POLL_SECONDS}")
            client.get("/dashboard/data")
            stopping.wait(POLL_SECONDS)

    thread = Thread(target=poll)
    thread.start()
    yield
    stopping.set()
    thread.join()


def main() -> None:
    """Each round measures with the page closed, open, and closed again, since the machine's speed drifts."""
    with (
        two_stations() as (workspace, batches),
        local_service(workspace, settings=FAST_LANE) as client,
        chromium(shutil.which("chromium") or "chromium") as browser,
    ):

        @contextmanager
        def drawing() -> Iterator[None]:
            with browser.new_page(viewport={"width": 1400, "height": 900}) as page:
                page.goto(client.url)
                page.wait_for_selector("#trace .main-svg")
                yield

        def rate(watcher: AbstractContextManager[None]) -> float:
            with watcher:
                return service_rate(client.url, [batch.body for batch in batches], SECONDS)

        watchers: dict[str, Callable[[], AbstractContextManager[None]]] = {
            "its requests": lambda: polling(client),
            "Chromium on the same cores": drawing,
        }
        for name, watcher in watchers.items():
            ratios = []
            before = rate(nullcontext())
            for _ in range(ROUNDS):
                watched = rate(watcher())
                after = rate(nullcontext())
                ratios.append(2 * watched / (before + after))
                before = after
            print(f"throughput with {name}, over that without: {spread(ratios, 3)}")


if __name__ == "__main__":
    main()
