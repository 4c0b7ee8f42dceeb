"""Choosing lanes from the frontier of speed against quality."""

from collections.abc import Mapping

from cleanlane.tuning.objectives.base import Pipeline, Score

_PRICE_OF_A_RULE = 0.012  # of the loss
_PRICE_OF_A_MODEL = 0.06
_LEAST_GAIN = 0.01  # of the loss of `fast`, for a second lane
_LEAST_MERIT = 0.25  # for a balanced lane
_LEAST_RATIO_OF_TIMES = 2  # between a balanced lane and each of the others


def choose_lanes(scores: Mapping[Pipeline, Score]) -> dict[str, Pipeline]:
    """`fast`, the best that rules can do; `thorough`, the best with a model; and `balanced` if one earns a place.

    Models are not priced against rules here, since weighing their time is the router's job. If none does better than
    the rules, `thorough` gets the pipeline of `fast`.
    """
    of_rules = {pipeline: score for pipeline, score in scores.items() if all(step.is_rule for step in pipeline)}
    fast = best_of(of_rules)
    quick = scores[fast]
    better = {pipeline: score for pipeline, score in scores.items() if score.loss < (1 - _LEAST_GAIN) * quick.loss}
    with_models = {pipeline: score for pipeline, score in better.items() if pipeline not in of_rules}
    if not with_models:
        return {"fast": fast, "thorough": fast}
    thorough = best_of(with_models)
    slow = scores[thorough]

    def merit(pipeline: Pipeline) -> float:
        """Its share of thorough's gain, less its share of thorough's extra time. A random mix of the two has 0."""
        score = scores[pipeline]
        gained = (quick.loss - score.loss) / (quick.loss - slow.loss)
        spent = (score.seconds - quick.seconds) / (slow.seconds - quick.seconds)
        return gained - spent

    shortest = quick.seconds * _LEAST_RATIO_OF_TIMES
    longest = slow.seconds / _LEAST_RATIO_OF_TIMES
    between = [pipeline for pipeline, score in scores.items() if shortest < score.seconds < longest]
    balanced = max(between, key=merit, default=None)
    if balanced is not None and merit(balanced) > _LEAST_MERIT:
        return {"fast": fast, "balanced": balanced, "thorough": thorough}
    return {"fast": fast, "thorough": thorough}


def priced(pipeline: Pipeline, score: Score) -> float:
    """The loss, raised for each step. A step must earn its place, and a gain of a percent is as likely luck."""
    return score.loss * (1 + sum(_PRICE_OF_A_RULE if step.is_rule else _PRICE_OF_A_MODEL for step in pipeline))


def best_of(scores: Mapping[Pipeline, Score]) -> Pipeline:
    """The pipeline with the least `priced` loss."""
    return min(scores, key=lambda pipeline: priced(pipeline, scores[pipeline]))
