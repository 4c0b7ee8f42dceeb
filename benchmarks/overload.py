"""Memory and disk under long overload: python -m benchmarks.overload [embedded | kafka] [MINUTES]

The workers are pinned to `thorough`, and every second they are offered twice what they finished lately.
"""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from itertools import cycle

import psutil

from benchmarks.common import two_stations
from benchmarks.processes import LocalBroker, LocalServe
from cleanlane.tables.formats import Format
from service.broker.clients import Broker
from service.errors import QueuesFullError

SETTINGS = {"CLEANLANE_ROUTING_LANES": '["thorough"]', "CLEANLANE_SERVICE_MAX_RESULT_BYTES": str(100 * 2**20)}


def overload(serve: LocalServe, offer: Callable[[], object], minutes: int) -> None:
    """Print each minute's load, and the memory as a ratio to that after the first fifth of the time."""
    rate, memories = 20.0, []
    for minute in range(1, minutes + 1):
        started, offered = time.monotonic(), 0
        while (second := time.monotonic()) < started + 60:
            for _ in range(round(rate)):
                with suppress(QueuesFullError):
                    offer()
            offered += round(rate)
            time.sleep(max(second + 1 - time.monotonic(), 0))
            rate = max(2 * serve.client.get("/v1/routing?seconds=5")["observed"]["batches"] / 5, 10)
        finished = serve.client.get(f"/v1/routing?seconds={time.monotonic() - started}")["observed"]["batches"]
        memories.append([p.memory_info().rss / 1e6 for p in (psutil.Process(serve.process.pid), *serve.children())])
        disk = sum(file.stat().st_size for file in (serve.folder / "data").iterdir()) / 1e6
        each = ", ".join(f"{megabytes:.0f}" for megabytes in memories[-1])
        print(
            f"minute {minute}: offered {offered / finished:.1f} times; {each} MB; data folder {disk:.0f} MB", flush=True
        )
    ratios = (last / early for early, last in zip(memories[max(minutes // 5, 1) - 1], memories[-1], strict=True))
    print("memory of serve and each worker, over that after a fifth of the time:", *(f"{r:.3f}" for r in ratios))


def main() -> None:
    """One transport."""
    transport, minutes = [*sys.argv[1:], "embedded"][0], int([*sys.argv[2:], 10][0])
    with two_stations() as (workspace, batches), ExitStack() as stack:
        bodies = cycle(batch.body for batch in batches)
        broker = stack.enter_context(LocalBroker()) if transport == "kafka" else None
        serve = stack.enter_context(LocalServe(workspace, broker, SETTINGS))
        if broker:
            producer = stack.enter_context(closing(Broker(broker.address).producer()))
            overload(serve, lambda: producer.send("cleanlane.in.readings", next(bodies)).get(), minutes)
        else:
            overload(serve, lambda: serve.client.post("readings", next(bodies), Format.CSV), minutes)


if __name__ == "__main__":
    main()
