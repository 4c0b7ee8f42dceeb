"""What error handlers gain and cost, on synthetic data: python -m benchmarks.dataflow

The models are stand-ins that do real arithmetic. Times are compared within a round, and the ways alternate.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import spread
from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.dataflow import DROP, PASS, Flow, RowHandler, Rows, Stream, TracedRows, Verdict

ROUNDS = 7

SIGNALS = 5000
SAMPLES = 512  # in a signal
FIRST_SAMPLES = 32  # that the quick classifier reads
PATTERNS = np.random.default_rng(0).choice([-1.0, 1.0], (64, SAMPLES))
SURE_FIT = 3.2  # the fit of noise to a pattern is standard normal, and the best of 64 seldom reaches this

FRAMES = 1200
WIDTH = 400  # pixels
REACH = 8  # pixels to each side in which the tracker looks
CHECK_EVERY = 6  # frames
TARGET = np.array([1.0, -2, 3, -4, 3, -2, 1])


def rounds(ways: Mapping[Any, Callable[[], object]], calls: int = 1) -> dict[Any, Floats]:
    """The seconds for a call of each way, in each round after a first that warms up."""
    seconds: dict[Any, list[float]] = {name: [] for name in ways}
    for _ in range(ROUNDS + 1):
        for name, way in ways.items():
            started = time.perf_counter()
            for _ in range(calls):
                way()
            seconds[name].append((time.perf_counter() - started) / calls)
    return {name: np.array(times[1:]) for name, times in seconds.items()}


def signals(seed: int, noisy: float) -> dict[str, Any]:
    """Signals that are each one of the patterns plus noise. In the share `noisy` of them, the noise is strong."""
    random = np.random.default_rng(seed)
    truth = random.integers(len(PATTERNS), size=SIGNALS)
    noise = np.where(random.random(SIGNALS) < noisy, 6, 0.3)
    return {"truth": truth, "signal": PATTERNS[truth] + noise[:, None] * random.normal(size=(SIGNALS, SAMPLES))}


def classify(rows: Rows, samples: int) -> dict[str, Any]:
    """The pattern that fits the first samples best, and whether chance could have fitted as well."""
    signal = rows["signal"][:, :samples]
    fit = signal @ PATTERNS[:, :samples].T / np.linalg.norm(signal, axis=1, keepdims=True)
    return {"label": fit.argmax(axis=1), "unsure": fit.max(axis=1) < SURE_FIT}


@dataclass
class Unsure(RowHandler):
    """Reads the whole signal where its first samples were not enough."""

    verdict: Verdict

    def detect(self, rows: Rows) -> Mask:
        return rows["unsure"]

    def correct(self, rows: TracedRows) -> None:
        rows.edit(classify(rows, SAMPLES))

    def eventually(self, rows: Rows) -> Verdict:
        return self.verdict


def classifier(verdict: Verdict | None, corrects: bool) -> Flow:
    """Classifies each signal by its first samples. With a verdict, a handler takes the unsure ones."""
    flow = Flow()
    labels = flow.extract("signals").map(partial(classify, samples=FIRST_SAMPLES))
    if verdict is not None:
        labels = labels.handle(Unsure(verdict), edits=labels if corrects else ())
    labels.output("labels")
    return flow


def accuracy() -> None:
    """Precision is the share of the answers that are right, and recall that of the signals answered rightly."""
    print(f"{SIGNALS} synthetic signals, 30% of them noisy, {ROUNDS} seeds")
    data = [signals(seed, 0.3) for seed in range(ROUNDS)]
    flows = {
        "no handler": classifier(None, corrects=False),
        "detect and drop": classifier(DROP, corrects=False),
        "correct, then pass": classifier(PASS, corrects=True),
        "correct, then drop": classifier(DROP, corrects=True),
    }
    for name, flow in flows.items():
        answers = [flow.run(signals=given)["labels"] for given in data]
        right = [rows["label"] == rows["truth"] for rows in answers]
        precision = [hits.mean() for hits in right]
        recall = [hits.sum() / SIGNALS for hits in right]
        print(f"  {name:19} precision {spread(precision, 3)}  recall {spread(recall, 3)}")


def growth() -> None:
    """If time grows in proportion to the errors, the time added for each is level."""
    print("Time by the share of noisy signals, over the time with none")
    flow = classifier(PASS, corrects=True)
    shares = (0, 0.1, 0.2, 0.4, 0.8)
    seconds = rounds({share: partial(flow.run, signals=signals(0, share)) for share in shares}, calls=10)
    for share in shares[1:]:
        ratio = seconds[share] / seconds[0]
        added = (ratio - 1) / share / 10
        print(f"  {share:4.0%} {spread(ratio.tolist())}; added for each 10%: {spread(added.tolist())}")


def video(jumps: int) -> dict[str, Any]:
    """One line of pixels for each frame. The target drifts, and now and then jumps out of the tracker's reach."""
    random = np.random.default_rng(jumps)
    jump_frames = np.sort(random.choice(FRAMES, jumps, replace=False))
    scene = jump_frames.searchsorted(np.arange(FRAMES))  # the number of jumps before each frame
    truth = (100 + 200 * (scene % 2) + 30 * np.sin(np.arange(FRAMES) / 20)).astype(int)
    pixels = random.normal(0, 0.3, (FRAMES, WIDTH))
    pixels[np.arange(FRAMES)[:, None], truth[:, None] + np.arange(len(TARGET))] += TARGET
    return {"frame": np.arange(FRAMES), "pixels": pixels}


def search(pixels: Floats) -> Ints:
    """Where the target is in each frame, by looking everywhere."""
    return np.array([np.correlate(line, TARGET).argmax() for line in pixels], dtype=np.int64)


class Verifier(RowHandler):
    """Checks every sixth frame, and puts the tracker back on its target."""

    def detect(self, rows: Rows) -> Mask:
        checked = rows["frame"] % CHECK_EVERY == 0
        lost = np.zeros(len(rows), dtype=bool)
        lost[checked] = search(rows.take(checked)["pixels"]) != rows["at"][checked]
        return lost

    def correct(self, rows: TracedRows) -> None:
        rows.edit({"at": search(rows["pixels"])})


def tracker(batch: int, counts: list[int]) -> Flow:
    """Follows the target from frame to frame, and appends the size of each batch that it tracks to `counts`.

    With the whole video as its batch, the verifier waits for the last frame in every round: a barrier.
    """

    def track(rows: Rows, previous: Rows | None) -> dict[str, Any]:
        counts.append(len(rows))
        at = 100 if previous is None else previous["at"][0]
        found = []
        for line in rows["pixels"]:
            start = min(max(at - REACH, 0), WIDTH - 2 * REACH - len(TARGET))
            near = np.lib.stride_tricks.sliding_window_view(line[start : start + 2 * REACH + len(TARGET)], len(TARGET))
            at = start + ((near - TARGET) ** 2).sum(axis=1).argmin()
            found.append(at)
        return {"at": found}

    flow = Flow()
    tracked = flow.extract("video").group_by().scan(track, batch=batch)
    tracked.handle(Verifier(), edits=tracked).output("track")
    return flow


def staging() -> None:
    """Each correction changes every later frame."""
    print(f"Tracking through {FRAMES} synthetic frames: time behind a barrier, over staged")
    for jumps in (0, 5, 10, 20, 40):
        counts: dict[str, list[int]] = {"staged": [], "barrier": []}
        flows = {"staged": tracker(64, counts["staged"]), "barrier": tracker(FRAMES, counts["barrier"])}
        frames = video(jumps)
        staged, barrier = (flow.run(video=frames)["track"]["at"] for flow in flows.values())
        assert (staged == barrier).all()
        tracked = f"frames tracked {sum(counts['barrier']):,} and {sum(counts['staged']):,}"
        seconds = rounds({name: partial(flow.run, video=frames) for name, flow in flows.items()})
        print(f"  {jumps:2} jumps {spread((seconds['barrier'] / seconds['staged']).tolist())}; {tracked}", flush=True)


@dataclass
class Above(RowHandler):
    """Sets values above 1 to 0, which is next to no work."""

    cleaned: Stream

    def detect(self, rows: Rows) -> Mask:
        return rows["clean"] > 1

    def correct(self, rows: TracedRows) -> None:
        rows.ancestors(self.cleaned).edit({"clean": 0.0})

    def eventually(self, rows: Rows) -> Verdict:
        return DROP


def overhead() -> None:
    """The engine's own time."""
    flow = Flow()
    cleaned = flow.extract("readings").group_by().transform(lambda rows: {"clean": rows["value"]})
    cleaned.handle(Above(cleaned), edits=cleaned).handle(Above(cleaned)).output("clean")

    def run_with(errors: int) -> Callable[[], object]:
        readings = {"time": np.arange(500), "value": np.where(np.arange(500) < errors, 2.0, 0.0)}
        return lambda: flow.run(readings=readings)["clean"]

    seconds = rounds({errors: run_with(errors) for errors in (0, 1)}, calls=300)
    print("500 rows through an idle transform and two handlers, in ms")
    print(f"  no correction {spread((1000 * seconds[0]).tolist(), 3)}; one {spread((1000 * seconds[1]).tolist(), 3)}")


def main() -> None:
    """Each figure is a median, with the least and the most."""
    with threadpool_limits(1):
        accuracy()
        growth()
        staging()
        overhead()


if __name__ == "__main__":
    main()
