"""Measures the time and the memory of whole commands on large files, including their start-up.

Run it with `python -m benchmarks.files [river] [cores] [memory]`.

The part `river` needs SaQC, which `pip install '.[qc]'` installs.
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
    """Return the river data set's year of readings, with every cell as text."""
    with gzip.open(shared_file("data/faults/river/raw.csv.gz")) as file:
        return pd.read_csv(file, dtype=str, keep_default_na=False)


def tune_on_the_river(workspace: Path, scratch: Path) -> None:
    """Tune `workspace` on the first 40% of each sensor's rows in the river data set, unless it exists already."""
    if not workspace.exists():
        rows = river_rows()
        by_sensor = rows.key.groupby(rows.key)
        rows[by_sensor.cumcount() < SAMPLE_SHARE * by_sensor.transform("size")].to_csv(scratch / "sample", index=False)
        cost("tune", scratch / "sample", "--out", workspace, "--no-flags")


def _write_years(file: Path, mebibytes: int) -> None:
    """Write a CSV file of at least `mebibytes` MiB that repeats the river's year of readings with ever later dates.

    That year has no 29 February, so its dates are valid in any other year.
    """
    header, lines = river_rows().to_csv(index=False).encode().split(b"\n", 1)
    with file.open("wb") as out:
        out.write(header + b"\n")
        year = 2019
        while out.tell() < mebibytes * MEBIBYTE:
            out.write(lines.replace(b"2019-", b"%d-" % year))
            year += 1


def river(scratch: Path) -> None:
    """Print the time of `clean --flags` on a year of river readings, and how many times as long SaQC takes.

    cleanlane runs the `thorough` lane. Both programs read the file, and write it again with flags.
    """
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
        ][1:]  # the first round only fills the caches
    print("A year of the river, seconds of `clean`:", spread([ours.seconds for ours, _ in rounds]))
    print("  SaQC's time over that:", spread([theirs.seconds / ours.seconds for ours, theirs in rounds]))


def cores(scratch: Path) -> None:
    """Print how much longer `clean` takes for 70 MiB in one process than in as many processes as it chooses.

    Both runs use the `thorough` lane, and must write the same bytes.
    """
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
    """Print the peak memory of `tune` on a 70 MiB file, and the factor by which it grows on a 700 MiB file."""
    peaks = []
    for mebibytes in (70, 700):
        _write_years(scratch / "years.csv", mebibytes)
        peaks.append(cost("tune", scratch / "years.csv", "--out", scratch / str(mebibytes), "--budget", 20).megabytes)
    print(f"tune takes {peaks[0]:,.0f} MB on 70 MiB; on 700, over that: {peaks[1] / peaks[0]:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run_chosen([river, cores, memory], Path(folder))
