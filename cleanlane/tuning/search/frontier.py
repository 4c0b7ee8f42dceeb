"""Chooses the lanes' pipelines from all scored pipelines, by the trade-off between speed and quality."""

from collections.abc import Mapping

from cleanlane.tuning.objectives.base import Pipeline, Score

_PRICE_OF_A_RULE = 0.012  # of the loss
_PRICE_OF_A_MODEL = 0.06
_LEAST_GAIN = 0.01  # A second lane must lower the loss of `fast` by this share.
_LEAST_MERIT = 0.25  # for a balanced lane
_LEAST_RATIO_OF_TIMES = 2  # between a balanced lane and each of the others


def choose_lanes(scores: Mapping[Pipeline, Score]) -> dict[str, Pipeline]:
    """Choose a pipeline for each lane from the scored pipelines, and return them by the lane's name.

    `fast` gets the best pipeline that has only rules, which are the cheap steps. `thorough` gets the best pipeline with
    a learned model. If no model does better than the rules, `thorough` gets the pipeline of `fast`. A third lane,
    `balanced`, is added only if a pipeline between the two in speed clearly beats sending batches to them at random.

    A model's run time does not count against it here, since the service weighs time when it chooses a lane for a batch.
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
        """Return a pipeline's share of thorough's gain over fast, minus its share of thorough's extra time.

        The gain is the fall in loss from `fast` to `thorough`, and the extra time is the rise in seconds. Sending
        batches at random to those two lanes has a merit of 0, so a pipeline with a positive merit does better than
        that.
        """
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
    """Return a pipeline's loss, raised by a percentage for each of its steps.

    The penalty makes each step earn its place, since a gain of one percent is as likely luck. A rule, which is a step
    that is cheap enough for `fast`, adds 1.2%. Any other step adds 6%.
    """
    return score.loss * (1 + sum(_PRICE_OF_A_RULE if step.is_rule else _PRICE_OF_A_MODEL for step in pipeline))


def best_of(scores: Mapping[Pipeline, Score]) -> Pipeline:
    """Return the pipeline with the lowest loss, after `priced` has added a penalty for each step."""
    return min(scores, key=lambda pipeline: priced(pipeline, scores[pipeline]))
