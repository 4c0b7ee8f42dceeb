"""Whole commands on large files, with their start: python -m benchmarks.files [river] [cores] [memory]

`river` needs SaQC: pip install '.[qc]'.
"""

import gzip
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.commands import cost
from benchmarks.common import kept, run_chosen, shared_file, spread

ROUNDS = 3
SAMPLE_SHARE = 0.4
MEBIBYTE = 2**20


def river_rows() -> pd.DataFrame:
    """The year's cells, as text."""
    with gzip.open(shared_file("data/faults/river/raw.csv.gz")) as file:
        return pd.read_csv(file, dtype=str, keep_default_na=False)


def tune_on_the_river(workspace: Path, scratch: Path) -> None:
    """On the first part of each sensor's rows, unless the workspace has been kept."""
    if not workspace.exists():
        rows = river_rows()
        by_sensor = rows.key.groupby(rows.key)
        rows[by_sensor.cumcount() < SAMPLE_SHARE * by_sensor.transform("size")].to_csv(scratch / "sample", index=False)
        cost("tune", scratch / "sample", "--out", workspace, "--no-flags")


def _write_years(file: Path, mebibytes: int) -> None:
    """The river's year again and again, each time as a later one. It has no 29 February."""
    header, lines = river_rows().to_csv(index=False).encode().split(b"\n", 1)
    with file.open("wb") as out:
        out.write(header + b"\n")
        year = 2019
        while out.tell() < mebibytes * MEBIBYTE:
            out.write(lines.replace(b"2019-", b"%d-" % year))
            year += 1


def river(scratch: Path) -> None:
    """`clean --flags` on `thorough`, beside SaQC. Both read the file and write it with flags."""
    file = scratch / "river.csv"
    out = scratch / "out.csv"
    river_rows().to_csv(file, index=False)
    with kept("river-sample") as workspace:
        tune_on_the_river(workspace, scratch)
        rounds = [
            (
                cost("clean", file, "--using", workspace, "--flags", "--out", out),
                cost(file, out, module="benchmarks.saqc_script"),
            )
            for _ in range(ROUNDS + 1)
        ][1:]  # the first fills the caches
    print("A year of the river, seconds of `clean`:", spread([ours.seconds for ours, _ in rounds]))
    print("  SaQC's time over that:", spread([theirs.seconds / ours.seconds for ours, theirs in rounds]))


def cores(scratch: Path) -> None:
    """`clean` on `thorough` in as many processes as it chooses, beside one."""
    file = scratch / "years.csv"
    _write_years(file, 70)
    with kept("river-sample") as workspace:
        tune_on_the_river(workspace, scratch)
        command = "clean", file, "--using", workspace, "--out"
        alone = cost(*command, scratch / "alone.csv", "--processes", 1)
        shared = cost(*command, scratch / "shared.csv")
    assert (scratch / "alone.csv").read_bytes() == (scratch / "shared.csv").read_bytes()
    print(f"70 MiB in one process: {alone.seconds:.1f} s, which is {alone.seconds / shared.seconds:.2f} times as long")


def memory(scratch: Path) -> None:
    """The peak of `tune` on 700 MiB, over that on 70."""
    peaks = []
    for mebibytes in (70, 700):
        _write_years(scratch / "years.csv", mebibytes)
        peaks.append(cost("tune", scratch / "years.csv", "--out", scratch / str(mebibytes), "--budget", 20).megabytes)
    print(f"tune takes {peaks[0]:,.0f} MB on 70 MiB; on 700, over that: {peaks[1] / peaks[0]:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run_chosen([river, cores, memory], Path(folder))
