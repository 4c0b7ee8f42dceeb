"""Runs the benchmarks that compare cleanlane's service with its alternatives.

`make bench` runs all the parts. To run only some, use `python -m benchmarks [PART ...]`.
"""

import sys

from benchmarks import day, delivery, http_rate, kafka_rate
from benchmarks.common import two_stations

PARTS = {
    "cores": http_rate.report_cores,
    "http": http_rate.report,
    "kafka": kafka_rate.report,
    "delivery": delivery.report,
    "day": day.report,
}


def main() -> None:
    """Run the benchmark parts that the command line names, or all of them if it names none."""
    names = sys.argv[1:] or list(PARTS)
    for name in names:
        if name not in PARTS:
            sys.exit(f"there is no part {name}. Choose from {', '.join(PARTS)}.")
    with two_stations() as (workspace, batches):
        for name in names:
            PARTS[name](workspace, batches)


if __name__ == "__main__":
    main()
