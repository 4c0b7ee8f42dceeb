"""Tuning the repair of text, on faults planted in it or on its true values."""

import random
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.lane.text import TextRepairs, run_text_steps
from cleanlane.steps import STEPS, CorrectTypos, FillByDependency, SwapValues, TextStep
from cleanlane.steps.faults import FAULTY_SHARE
from cleanlane.steps.texts import MISSING, Texts, Words, some_rows
from cleanlane.tables.schema import Schema
from cleanlane.tuning.evaluator import Evaluator, Terms
from cleanlane.tuning.evolution import Space, evolve
from cleanlane.tuning.frontier import best_of, priced
from cleanlane.tuning.hyperband import tune_settings
from cleanlane.tuning.objective import HARM, Pipeline, Score
from cleanlane.tuning.report import PLANTED, Section, percent

_ROWS_USED = 20_000


@dataclass(frozen=True)
class TextTuning:
    """The fitted steps, and how they did on a third of the sample that they had not fitted."""

    repairs: TextRepairs
    failure: float
    harm: float
    section: Section


class TextExam:
    """The objective: a cell's loss is 1 unless it is the true word."""

    def __init__(self, given: Texts, truth: Texts, scored: dict[str, Mask], plants: bool, seed: int) -> None:
        """`scored` has the columns that may be repaired, each with the cells whose truth is known."""
        order = np.random.default_rng(seed).permutation(len(next(iter(scored.values()))))[:_ROWS_USED]
        held_out, fitted = np.sort(order[::3]), np.delete(order, slice(None, None, 3))
        self._training, self._truth = some_rows(given, fitted), some_rows(truth, held_out)
        self._scored, self._dirty = (
            {name: known[held_out] for name, known in scored.items()},
            some_rows(given, held_out),
        )
        if plants:
            self._dirty |= _planted({name: self._dirty[name] for name in scored}, random.Random(seed))
        self.before = self.wrong(self._dirty)

    def wrong(self, texts: Texts) -> Mask:
        """For each scored column, the cells that are known to be wrong."""
        wrong = np.zeros((len(self._scored), len(next(iter(self._scored.values())))), dtype=bool)
        for line, (name, known) in zip(wrong, self._scored.items(), strict=True):
            line[self._truth[name].differs(texts[name])] = True
            line &= known
        return wrong

    def run(self, pipeline: Pipeline) -> tuple[Mask, Mask, Floats]:
        """The cells that are wrong afterwards, those that were harmed, and each step's share of right repairs."""
        after, set_by = run_text_steps(fitted_on(self._training, pipeline), self._dirty)
        wrong, known = self.wrong(after), np.array(list(self._scored.values()))
        by = [(np.array([set_by[name] for name in self._scored]) == place) & known for place in range(len(pipeline))]
        right = np.array([(np.count_nonzero(own & ~wrong) + 1) / (np.count_nonzero(own) + 2) for own in by])
        return wrong, wrong & ~self.before, right.round(2).clip(0.01, 0.99)

    def score(self, pipeline: Pipeline) -> Score:
        """Score a pipeline."""
        started, (wrong, harmed, _), planted = time.thread_time(), self.run(pipeline), max(self.before.sum(), 1)
        return Score((wrong.sum() + HARM * harmed.sum()) / planted, wrong.sum() / planted, time.thread_time() - started)


def fitted_on(texts: Texts, pipeline: Pipeline) -> tuple[tuple[TextStep[Any], Any], ...]:
    """Each step with what it learns from the text as the steps before it leave it."""
    stages = []
    for step in pipeline:
        assert isinstance(step, TextStep)
        stages.append((step, state := step.fit(texts)))
        texts = texts | step.apply(texts, state)
    return tuple(stages)


def tune_text(
    given: Texts, truth: Texts | None, schema: Schema, seed: int, terms: Terms, seconds: float
) -> TextTuning | None:
    """The best steps for the sample's text. None if it shows no faults, so that batches are spared the search."""
    deadline, names = time.monotonic() + seconds, [name for name in given if name != schema.key]
    own: dict[type, TextStep[Any]] = {FillByDependency: FillByDependency(overrules=schema.time is None)}
    usual = (SwapValues(), CorrectTypos(), own[FillByDependency])
    # Without the truth, what the usual steps would change may be a real fault, and is not scored.
    likely = truth or run_text_steps(fitted_on(given, usual), given)[0]
    scored = {name: likely[name].codes != MISSING for name in names}
    doubted = {name: given[name].differs(likely[name]) for name in names}
    if not any(map(len, doubted.values())) and (schema.measurements or not names):
        return None
    for name in names if truth is None else ():
        scored[name][doubted[name]] = False
    exam, fresh = (TextExam(given, likely, scored, truth is None, seed + n) for n in range(2))
    steps = [own.get(step) or step() for step in STEPS.values() if issubclass(step, TextStep) and step.for_streams]
    space, rng = Space(steps, lambda p: len({step.name for step in p}) == len(p), priced), random.Random(seed)
    with Evaluator(exam, terms) as evaluator:
        evaluator.require(usual)
        sequences = evolve(
            evaluator, space, [usual, *((step,) for step in steps)], rng, evaluator.part_way(deadline, 0.5)
        )
        tune_settings(evaluator, sequences[:2], rng, deadline)
        # A step that mends the sample's own faults stays, though planted ones may not need it.
        needed = {step.name for step in usual if _acts(step, given)}
        best = best_of({p: score for p, score in evaluator.scores.items() if needed <= {step.name for step in p}})
    wrong, harmed, confidence = fresh.run(best)
    stages = fitted_on(given, best)
    repaired = run_text_steps(stages, given)[1]
    rows = [
        [
            name,
            percent(float(np.mean(repaired[name] >= 0))),
            percent(after.sum() / before.sum() if before.any() else None),
        ]
        for name, before, after in zip(names, fresh.before, wrong, strict=True)
    ]
    measure = PLANTED if truth is None else "error left"
    section = Section("Text", ["column", ">repaired in the sample", f">{measure}"], rows)
    failure, harm = wrong.sum() / max(fresh.before.sum(), 1), harmed.sum() / max((~fresh.before).sum(), 1)
    return TextTuning(TextRepairs(stages, confidence), float(failure), float(harm), section)


def _acts(step: TextStep[Any], texts: Texts) -> bool:
    return any(len(texts[name].differs(column)) for name, column in step.apply(texts, step.fit(texts)).items())


def _planted(texts: Texts, rng: random.Random) -> Texts:
    """A twentieth of the cells misspelt, emptied, taken from another row, or swapped with another column's."""
    cells = {name: column.cells() for name, column in texts.items()}
    for name, own in cells.items():
        for row in rng.sample(range(len(own)), round(FAULTY_SHARE * len(own))):
            fault, other = (
                rng.choices(("typo", "empty", "other row", "swap"), (6, 2, 1, 1))[0],
                cells[rng.choice(list(cells))],
            )
            if fault == "swap":
                own[row], other[row] = other[row], own[row]
            elif word := own[row]:
                own[row] = {"typo": _misspelt(word, rng), "empty": None, "other row": rng.choice(texts[name].words)}[
                    fault
                ]
    return {name: Words.read(own) for name, own in cells.items()}


def _misspelt(word: str, rng: random.Random) -> str:
    at, letter = rng.randrange(len(word)), rng.choice("abcdefghijklmnopqrstuvwxyz")
    head, slip, tail = word[:at], word[at], word[at + 1 :]
    return head + rng.choice((letter + tail, tail, slip + letter + tail, tail[:1] + slip + tail[1:]))
