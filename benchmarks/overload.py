"""Measures the service's memory and disk use under a long overload.

Run it with `python -m benchmarks.overload [embedded | kafka] [MINUTES]`.

The workers are pinned to `thorough`. Every second, they are offered twice as many batches as they lately finished in a
second.
"""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from itertools import cycle

from benchmarks.common import two_stations
from benchmarks.processes import LocalBroker, LocalServe, resident_megabytes
from cleanlane.io.formats import Format
from service.broker.clients import Broker
from service.errors import QueuesFullError

SETTINGS = {"CLEANLANE_ROUTING_LANES": '["thorough"]', "CLEANLANE_SERVICE_MAX_RESULT_BYTES": str(100 * 2**20)}


def finished_in_last(serve: LocalServe, seconds: float) -> int:
    """Return the number of batches that the service has finished in the last `seconds` seconds."""
    return serve.client.get(f"/v1/routing?seconds={seconds}")["observed"]["batches"]


def overload(serve: LocalServe, offer: Callable[[], object], minutes: int) -> None:
    """Offer the service twice the batches that it finishes, and print its load, memory and disk use each minute.

    `offer` sends one batch. The last line divides each process's final memory by its memory after a fifth of the time.
    """
    rate = 20.0
    memories = []  # for each minute, the megabytes of serve and of each worker
    for minute in range(1, minutes + 1):
        started = time.monotonic()
        offered = 0
        while time.monotonic() < started + 60:
            next_second = time.monotonic() + 1
            for _ in range(round(rate)):
                with suppress(QueuesFullError):
                    offer()
            offered += round(rate)
            time.sleep(max(next_second - time.monotonic(), 0))
            finished_rate = finished_in_last(serve, 5) / 5
            rate = max(2 * finished_rate, 10)
        finished = finished_in_last(serve, time.monotonic() - started)
        memories.append([resident_megabytes(process) for process in serve.family()])
        disk = sum(file.stat().st_size for file in (serve.folder / "data").iterdir()) / 1e6
        each = ", ".join(f"{megabytes:.0f}" for megabytes in memories[-1])
        print(
            f"minute {minute}: offered {offered / finished:.1f} times; {each} MB; data folder {disk:.0f} MB", flush=True
        )
    after_a_fifth = memories[max(minutes // 5, 1) - 1]
    ratios = [f"{last / early:.3f}" for early, last in zip(after_a_fifth, memories[-1], strict=True)]
    print("memory of serve and each worker, over that after a fifth of the time:", *ratios)


def main() -> None:
    """Overload a service over the transport that the command line names, by default over HTTP for ten minutes."""
    transport = sys.argv[1] if len(sys.argv) > 1 else "embedded"
    minutes = int(sys.argv[2]) if len(sys.argv) > 2 else 10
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
