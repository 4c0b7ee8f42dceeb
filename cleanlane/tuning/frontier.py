"""Choosing lanes from the frontier of speed against quality."""

from collections.abc import Mapping

from cleanlane.tuning.objective import Pipeline, Score

_PRICE_OF_A_RULE, _PRICE_OF_A_MODEL = 0.012, 0.06  # of the loss
_UNDER_THE_CHORD = 0.25  # of the distance between the two lanes


def choose_lanes(scores: Mapping[Pipeline, Score]) -> dict[str, Pipeline]:
    """`fast`, the best that rules can do; `thorough`, the best of all; and `balanced` if one earns a place between."""
    fast = best_of({p: score for p, score in scores.items() if all(step.is_rule for step in p)})
    thorough = best_of(scores)
    quick, slow = scores[fast], scores[thorough]
    if slow.loss >= quick.loss or all(step.is_rule for step in thorough):
        return {"fast": fast, "thorough": fast}

    def merit(pipeline: Pipeline) -> float:
        # Routing at random between two lanes already reaches every point on the line between them.
        score = scores[pipeline]
        gained = (quick.loss - score.loss) / (quick.loss - slow.loss)
        return gained - (score.seconds - quick.seconds) / (slow.seconds - quick.seconds)

    between = [p for p, score in scores.items() if 2 * quick.seconds < score.seconds < slow.seconds / 2]
    if between and merit(balanced := max(between, key=merit)) > _UNDER_THE_CHORD:
        return {"fast": fast, "balanced": balanced, "thorough": thorough}
    return {"fast": fast, "thorough": thorough}


def priced(pipeline: Pipeline, score: Score) -> float:
    """The loss, raised for each step. A step must earn its place, and a gain of a percent is as likely luck."""
    return score.loss * (1 + sum(_PRICE_OF_A_RULE if step.is_rule else _PRICE_OF_A_MODEL for step in pipeline))


def best_of(scores: Mapping[Pipeline, Score]) -> Pipeline:
    """The pipeline with the least loss for its work."""
    return min(scores, key=lambda pipeline: priced(pipeline, scores[pipeline]))
