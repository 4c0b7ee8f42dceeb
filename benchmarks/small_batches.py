"""F through a live service when readings come ten at a time, and one at a time: python -m benchmarks.small_batches

Each batch is answered before the next is sent, so a reading is cleaned with its history and nothing that came later.
"""

import sys
from pathlib import Path

import pandas as pd

from benchmarks.cases import Case, repair
from cleanlane.tables.formats import Format
from service.loadtest.client import local_service

ROWS = 3000


def through_service(workspace: Path, lane: str, rows: pd.DataFrame, size: int) -> pd.DataFrame:
    """The rows as they come back."""
    records = [line.encode() for line in rows.to_json(orient="records", lines=True, date_format="iso").splitlines()]
    with local_service(workspace, workers=1, settings={"CLEANLANE_ROUTING_LANES": f'["{lane}"]'}) as client:
        bodies = (b"\n".join(records[start : start + size]) for start in range(0, len(records), size))
        return pd.DataFrame(
            [row for body in bodies for row in client.post("readings", body, Format.JSON_LINES, wait=60)["rows"]]
        )


def main() -> None:
    """Each case with a workspace that was tuned with the defaults."""
    for case in map(Case.named, sys.argv[1:] or repair.CASES):
        with case.workspace() as workspace:
            figures = [
                f"{lane} by {size}: {case.failure(through_service(workspace, lane, case.dirty[:ROWS], size)):.3f}"
                for size in (10, 1)
                for lane in repair.LANES
            ]
        print(
            f"{case.name:13} Hampel on the whole file: {case.failure(case.by_hampel()[:ROWS]):.3f}",
            *figures,
            sep="; ",
            flush=True,
        )


if __name__ == "__main__":
    main()
