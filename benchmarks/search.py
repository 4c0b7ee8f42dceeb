"""The search's speed: beside SystemDS, and without pruning or reuse. python -m benchmarks.search [peer | savings]

The peer needs Java 17 and `pip install --no-deps systemds==3.4.0`.
"""

import signal
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import cleanlane
from benchmarks.models import SETS, splits
from cleanlane.tables.frames import FrameTable
from cleanlane.tables.profile import Hints
from cleanlane.tuning.models.search import Effort, search
from cleanlane.tuning.models.task import Features, Target
from cleanlane.tuning.models.validation import CrossValidation, Model

PEER_SECONDS = 90


def systemds_rate(folder: Path) -> tuple[float, int]:
    """Three-fold evaluations a second, from its first fold to its last, so without its start; and their number."""
    if (package := find_spec("systemds")) is None or package.origin is None:
        sys.exit("skipped: the peer is not installed. See this file's first lines.")
    home = Path(package.origin).parent
    with zipfile.ZipFile(home / "SystemDS.jar") as jar:
        jar.extractall(folder, [name for name in jar.namelist() if name.startswith("scripts/")])
    own = "scripts/pipelines/properties"
    arguments = "table=table.csv", "about=about.csv", f"primitives={own}/primitives.csv", f"ranges={own}/param.csv"
    java = ["java", "--add-modules=jdk.incubator.vector", "-Xmx8g", "-cp", f"{home / 'SystemDS.jar'}:{home / 'lib/*'}"]
    script = [
        "org.apache.sysds.api.DMLScript",
        *("-exec", "singlenode"),
        "-f",
        str(Path(__file__).with_name("systemds.dml").resolve()),
        "-nvargs",
        *arguments,
    ]
    with subprocess.Popen(
        [*java, *script], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as peer:
        (alarm := threading.Timer(PEER_SECONDS, peer.send_signal, [signal.SIGKILL])).start()
        lines = [(time.monotonic(), line) for line in peer.stdout or ()]
        alarm.cancel()
    folds = [moment for moment, line in lines if "SCORED A FOLD" in line]
    if len(folds) < 12 or (peer.returncode not in (0, -signal.SIGKILL)):
        sys.exit("SystemDS failed:\n" + "".join(line for _, line in lines[-40:]))
    return (len(folds) - 1) / 3 / (folds[-1] - folds[0]), len(folds) // 3


def peer() -> None:
    """Both on puma's training rows, with every core. Pruned pipelines count for neither."""
    train, target = next(splits("puma"))[0], SETS["puma"][0]
    with tempfile.TemporaryDirectory() as scratch:
        train.to_csv(Path(scratch, "table.csv"), index=False)
        features = (
            len(train.columns) - 1
        )  # its lines: each column's type, whether it is a category, and in a dependency
        about = ["FP64"] * features + ["STRING"], ["0"] * features + ["1"], ["0"] * (features + 1)
        Path(scratch, "about.csv").write_text("".join(",".join(line) + "\n" for line in about))
        theirs, count = systemds_rate(Path(scratch))
    started = time.monotonic()
    evaluated = cleanlane.topk_cleaning(train, target, budget=PEER_SECONDS / 3).evaluated
    ours = evaluated / (time.monotonic() - started)
    print(
        f"SystemDS {theirs:.2f} a second ({count}); cleanlane {ours:.1f} ({evaluated}), with its start; "
        f"{ours / theirs:.1f} times"
    )


def savings() -> None:
    """The same search in one process, with and without each."""
    for name, evaluations in (("puma", 200), ("cancer", 150)):
        rows, column = FrameTable(next(splits(name))[0]), SETS[name][0]
        target, effort = Target.of(rows.column(column)), Effort(evaluations=evaluations, processes=1)
        table, plain = target.given_to(Features.found_in(rows, Hints(target=column)).read(rows)), 0.0
        search(
            CrossValidation(table, Model(None, None, target.classes), 0),
            table,
            (),
            replace(effort, evaluations=40),
            effort.terms(),
        )
        for way, prunes, reuses in (
            ("neither", False, False),
            ("pruning", True, False),
            ("reuse", False, True),
            ("both", True, True),
        ):
            started, objective = (
                time.process_time(),
                CrossValidation(table, Model(None, None, target.classes), 0, reuses=reuses),
            )
            outcome = search(objective, table, (), effort, replace(effort.terms(), prunes=prunes))
            seconds = time.process_time() - started
            plain = plain or seconds
            print(
                f"{name}, {way}: {seconds / plain:.2f} of the time, {outcome.pruned} pruned, "
                f"best {-outcome.ranked[0][1].loss:.10f}",
                flush=True,
            )


if __name__ == "__main__":
    for part in (peer, savings):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
