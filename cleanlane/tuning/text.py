"""Tunes the steps that repair text columns, by scoring them on planted faults or against the true values."""

import random
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.pipeline.text_repairs import NOT_SET, TextRepairs, TextStages, run_text_steps
from cleanlane.schema.column import Kind
from cleanlane.schema.model import Schema
from cleanlane.steps import STEPS, CorrectTypos, FillByDependency, NotAvailable, SwapValues, TextStep, VoteOfSources
from cleanlane.steps.texts import MISSING, Texts, some_rows
from cleanlane.tuning.objectives.assessment import as_confidence
from cleanlane.tuning.objectives.base import HARM, Pipeline, Score, has_no_step_twice
from cleanlane.tuning.objectives.folds import THIRDS
from cleanlane.tuning.objectives.text_faults import with_planted_faults
from cleanlane.tuning.report.page import ERROR_LEFT, PLANTED_ERROR_LEFT, ReportSection, percent
from cleanlane.tuning.search.evaluator import Evaluator, EvaluatorSettings
from cleanlane.tuning.search.frontier import best_of, priced
from cleanlane.tuning.search.hyperband import tune_settings
from cleanlane.tuning.search.sequences import Space, evolve

_ROWS_USED = 20_000
_SHARE_FOR_SEQUENCES = 0.5  # The share of the time for finding sequences of steps. The rest is for their settings.
_SEQUENCES_TO_TUNE = 2


@dataclass(frozen=True)
class TextTuning:
    """The fitted steps for a sample's text, with their scores on a third of the sample that was held out.

    `failure` is the number of wrong cells after cleaning, divided by the number before. `harm` is the share of the
    right cells that the steps made wrong.
    """

    repairs: TextRepairs
    failure: float
    harm: float
    section: ReportSection


@dataclass(frozen=True)
class _CleanedText:
    """A record of which held-out text cells are wrong after a pipeline has cleaned them.

    The masks are indexed by [scored column, row].
    """

    is_wrong: Mask
    is_harmed: Mask  # the cells that were right before cleaning, and are wrong now
    confidence: Floats  # each step's share of right repairs


class TextObjective:
    """The search's objective for text: it scores a pipeline on a random third of the rows, fitted on the rest.

    The loss is (wrong cells + 0.15 × harmed cells) / wrong cells before cleaning, where 0.15 is `HARM`. A harmed cell
    is one that was right before cleaning and is wrong afterwards.
    """

    def __init__(self, given: Texts, truth: Texts, scored: dict[str, Mask], seed: int, *, plants_faults: bool) -> None:
        """Split the rows into training and held-out rows, and plant faults in the latter if `plants_faults`.

        `scored` maps each column that may be repaired to a mask of the cells whose true value is known.
        """
        rows = len(next(iter(scored.values())))
        shuffled = np.random.default_rng(seed).permutation(rows)[:_ROWS_USED]
        every_third = slice(None, None, THIRDS)
        held_out = np.sort(shuffled[every_third])
        self._training = some_rows(given, np.delete(shuffled, every_third))
        self._truth = some_rows(truth, held_out)
        self._dirty = some_rows(given, held_out)
        self._names = list(scored)
        self._is_known = np.array([is_known[held_out] for is_known in scored.values()])
        if plants_faults:
            self._dirty |= with_planted_faults({name: self._dirty[name] for name in scored}, random.Random(seed))
        self.was_wrong = self._wrong_cells(self._dirty)

    def run(self, pipeline: Pipeline) -> _CleanedText:
        """Fit the pipeline on the training rows, clean the held-out rows, and return which cells are then wrong."""
        after, set_by = run_text_steps(_fitted_on(self._training, pipeline), self._dirty)
        is_wrong = self._wrong_cells(after)
        setter = np.array([set_by[name] for name in self._names])
        shares = []
        for place in range(len(pipeline)):
            is_its_repair = (setter == place) & self._is_known
            right = np.count_nonzero(is_its_repair & ~is_wrong)
            shares.append((right + 1) / (np.count_nonzero(is_its_repair) + 2))  # Laplace's rule of succession
        return _CleanedText(
            is_wrong=is_wrong, is_harmed=is_wrong & ~self.was_wrong, confidence=as_confidence(np.array(shares))
        )

    def score(self, pipeline: Pipeline) -> Score:
        """Run the pipeline, and return its score, which is based on the held-out text cells that it leaves wrong."""
        started = time.thread_time()
        cleaned = self.run(pipeline)
        wrong_before = max(self.was_wrong.sum(), 1)
        return Score(
            loss=(cleaned.is_wrong.sum() + HARM * cleaned.is_harmed.sum()) / wrong_before,
            failure=cleaned.is_wrong.sum() / wrong_before,
            seconds=time.thread_time() - started,
        )

    def _wrong_cells(self, texts: Texts) -> Mask:
        """Return a [scored column, row] mask of the cells in `texts` that differ from a known true value."""
        differs = np.zeros_like(self._is_known)
        for line, name in enumerate(self._names):
            differs[line, self._truth[name].differs(texts[name])] = True
        return differs & self._is_known


def tune_text(
    given: Texts, truth: Texts | None, schema: Schema, seed: int, settings: EvaluatorSettings, deadline: float
) -> TextTuning | None:
    """Search for the best steps for the sample's text columns, and return them fitted and assessed.

    The steps are scored against `truth` if it is given, and otherwise on planted faults. Return None if the only text
    is in key columns. Also return None for a stream of readings whose text shows no faults, so that its batches are
    spared the steps.
    """
    names = [name for name in given if name not in schema.key_columns]
    fill = FillByDependency(overrules=schema.time is None)
    usual: tuple[TextStep[Any], ...] = (SwapValues(), CorrectTypos(), fill)
    if schema.time is None and _changes_anything(VoteOfSources(), given):
        usual = (VoteOfSources(), *usual)
    if schema.time is None and _changes_anything(NotAvailable(), given):
        usual = (*usual, NotAvailable())
    likely_truth = truth or run_text_steps(_fitted_on(given, usual), given)[0]
    doubted_rows = {name: given[name].differs(likely_truth[name]) for name in names}
    shows_faults = any(len(rows) for rows in doubted_rows.values())
    is_of_readings = schema.measurements or Kind.COUNTER in schema.held_kinds
    if not names or (is_of_readings and not shows_faults):
        return None

    scored = {name: likely_truth[name].codes != MISSING for name in names}
    if truth is None:  # what the usual steps would change may be a real fault, and is not scored
        for name in names:
            scored[name][doubted_rows[name]] = False
    validation = TextObjective(given, likely_truth, scored, seed, plants_faults=truth is None)
    test = TextObjective(given, likely_truth, scored, seed + 1, plants_faults=truth is None)

    types = [step for step in STEPS.values() if issubclass(step, TextStep) and step.for_streams]
    steps: list[TextStep[Any]] = [fill if step is FillByDependency else step() for step in types]
    rng = random.Random(seed)
    with Evaluator(validation, settings) as evaluator:
        evaluator.require(usual)
        space = Space(steps=steps, allows=has_no_step_twice, price=priced)
        seeds = [usual, *((step,) for step in steps)]
        sequences = evolve(evaluator, space, seeds, rng, evaluator.part_way(deadline, _SHARE_FOR_SEQUENCES))
        tune_settings(evaluator, sequences[:_SEQUENCES_TO_TUNE], rng, deadline)

    # A step that mends the sample's own faults stays, though planted ones may not need it.
    needed = {step.name for step in usual if _changes_anything(step, given)}
    eligible = {
        pipeline: score
        for pipeline, score in evaluator.scores.items()
        # Before the vote, one source's wrong word could overrule what its row is of.
        if needed <= {step.name for step in pipeline}
        and not any(isinstance(step, VoteOfSources) for step in pipeline[1:])
    }
    measure = PLANTED_ERROR_LEFT if truth is None else ERROR_LEFT
    return _assessed(best_of(eligible), given, names, test, measure)


def _assessed(pipeline: Pipeline, given: Texts, names: list[str], test: TextObjective, measure: str) -> TextTuning:
    """Score a text pipeline on the test rows, fit it on all rows, and return both as a `TextTuning`."""
    cleaned = test.run(pipeline)
    stages = _fitted_on(given, pipeline)
    _, set_by = run_text_steps(stages, given)
    rows = []
    for name, was_wrong, is_wrong in zip(names, test.was_wrong, cleaned.is_wrong, strict=True):
        repaired = float(np.mean(set_by[name] != NOT_SET))
        error_left = is_wrong.sum() / was_wrong.sum() if was_wrong.any() else None
        rows.append([name, percent(repaired), percent(error_left)])
    return TextTuning(
        repairs=TextRepairs(stages, cleaned.confidence),
        failure=float(cleaned.is_wrong.sum() / max(test.was_wrong.sum(), 1)),
        harm=float(cleaned.is_harmed.sum() / max((~test.was_wrong).sum(), 1)),
        section=ReportSection("Text", ["column", ">repaired in the sample", f">{measure}"], rows),
    )


def _fitted_on(texts: Texts, pipeline: Pipeline) -> TextStages:
    """Fit a pipeline's text steps in turn, and return each step paired with its fitted state.

    Each step learns from the text as the steps before it have cleaned it.
    """
    stages = []
    for step in pipeline:
        assert isinstance(step, TextStep)
        state = step.fit(texts)
        stages.append((step, state))
        texts = texts | step.apply(texts, state)
    return tuple(stages)


def _changes_anything(step: TextStep[Any], texts: Texts) -> bool:
    after = step.apply(texts, step.fit(texts))
    return any(len(texts[name].differs(column)) for name, column in after.items())
