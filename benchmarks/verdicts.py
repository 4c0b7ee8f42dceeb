"""Whether a live service gives the lasting verdicts that `clean` does: python -m benchmarks.verdicts [ROWS ...]

The river's Mendon site, whose sonde froze for 34 days, is sent in batches of each size. The workspace is tuned on the
first 40% of every site. A lasting verdict is the flag and the fault of an entry that health made in the log.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

import cleanlane
from benchmarks.cases import repair
from benchmarks.common import kept
from benchmarks.fault_sets import read_set, shared
from cleanlane.io.formats import Format
from service.loadtest.client import local_service

SIZES = 1, 10, 500
FIELDS = ["row", "column", "flag", "fault", "step"]


def by_command(workspace: Path, site: pd.DataFrame, lane: str) -> pd.DataFrame:
    """The change log of `cleanlane clean`."""
    with tempfile.TemporaryDirectory() as scratch:
        given, out, log = (Path(scratch, name) for name in ("in.csv", "out.csv", "log.csv"))
        site.to_csv(given, index=False)
        repair.cleanlane("clean", given, "--using", workspace, "--lane", lane, "--out", out, "--changes", log)
        return pd.read_csv(log, usecols=FIELDS)


def by_service(workspace: Path, site: pd.DataFrame, size: int) -> pd.DataFrame:
    """The change logs of a service with one worker on each lane, with rows counted from the first batch."""
    header, *lines = site.to_csv(index=False).encode().splitlines(keepends=True)
    entries = []
    with local_service(workspace, workers=2, settings={"CLEANLANE_ROUTING_LANES": '["fast", "thorough"]'}) as client:
        for start in range(0, len(lines), size):
            answer = client.post("readings", b"".join([header, *lines[start : start + size]]), Format.CSV, wait=60)
            changes = client.get(f"/v1/batches/{answer['id']}/changes")
            entries += [change | {"row": start + change["row"]} for change in changes]
    return pd.DataFrame(entries, columns=FIELDS)


def lasting_verdicts(log: pd.DataFrame) -> pd.Series:
    """The flag and the fault that health gave each cell."""
    own = log[log.step == "health"].set_index(["row", "column"])
    return own.flag + " " + own.fault


def main() -> None:
    """Agreement is counted over all cells, and over those that either side gives a verdict."""
    case = read_set("river")
    site = case.text[case.sensor == "Mendon"]
    cells = len(site) * len(case.labels.columns)
    with kept("river") as workspace:
        if not workspace.exists():
            cleanlane.tune(case.text[case.in_sample], key="key", time="time", missing=shared.CODE, flags=False).save(
                workspace
            )
        expected = lasting_verdicts(by_command(workspace, site, "thorough"))
        for size in map(int, sys.argv[1:] or SIZES):
            served = lasting_verdicts(by_service(workspace, site, size))
            both = pd.concat({"command": expected, "service": served}, axis=1)
            different = (both["command"] != both["service"]).sum()
            print(
                f"batches of {size:3}: the same in {1 - different / cells:.3%} of {cells:,} cells, "
                f"and in {1 - different / len(both):.2%} of the {len(both):,} with a verdict",
                flush=True,
            )


if __name__ == "__main__":
    main()
