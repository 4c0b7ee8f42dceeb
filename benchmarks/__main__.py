"""`make bench`: cleanlane beside its alternatives. python -m benchmarks [PART ...] runs only some parts."""

import sys

from benchmarks import day, http_rate, kafka_rate, memory
from benchmarks.common import two_stations

PARTS = {"http": http_rate.report, "kafka": kafka_rate.report, "day": day.report, "memory": memory.report}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"there is no part {unknown.pop()}. Choose from {', '.join(PARTS)}.")
    with two_stations() as (workspace, batches):
        for name in sys.argv[1:] or PARTS:
            PARTS[name](workspace, batches)
