"""F through a live service when readings come ten at a time, and one at a time: python -m benchmarks.small_batches

Each batch is answered before the next is sent, so a reading is cleaned with its history and nothing that came later.
"""

from pathlib import Path

import pandas as pd

from benchmarks.cases import chosen_cases, repair
from cleanlane.io.formats import Format
from service.loadtest.client import local_service

ROWS = 3000


def through_service(workspace: Path, lane: str, rows: pd.DataFrame, size: int) -> pd.DataFrame:
    """The rows as they come back."""
    records = [line.encode() for line in rows.to_json(orient="records", lines=True, date_format="iso").splitlines()]
    with local_service(workspace, workers=1, settings={"CLEANLANE_ROUTING_LANES": f'["{lane}"]'}) as client:
        cleaned = []
        for start in range(0, len(records), size):
            body = b"\n".join(records[start : start + size])
            cleaned += client.post("readings", body, Format.JSON_LINES, wait=60)["rows"]
    return pd.DataFrame(cleaned)


def main() -> None:
    """Each case with a workspace that was tuned with the defaults."""
    for case in chosen_cases():
        figures = []
        with case.workspace() as workspace:
            for size in (10, 1):
                for lane in repair.LANES:
                    cleaned = through_service(workspace, lane, case.dirty[:ROWS], size)
                    figures.append(f"{lane} by {size}: {case.failure(cleaned):.3f}")
        hampel = case.failure(case.by_hampel()[:ROWS])
        print(f"{case.name:13} Hampel on the whole file: {hampel:.3f}", *figures, sep="; ", flush=True)


if __name__ == "__main__":
    main()
