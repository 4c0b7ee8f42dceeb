"""Choosing lanes from the frontier of speed against quality."""

from collections.abc import Mapping

from cleanlane.tuning.objective import Pipeline, Score

_NO_REAL_GAIN = 0.01  # of the loss
_UNDER_THE_CHORD = 0.25  # of the distance between the two lanes


def choose_lanes(scores: Mapping[Pipeline, Score]) -> dict[str, Pipeline]:
    """`fast`, the best that rules can do; `thorough`, the best of all; and `balanced` if one earns a place between."""
    scores = {pipeline: score for pipeline, score in scores.items() if pipeline[-1].fills}
    fast = quickest_of_the_best({p: score for p, score in scores.items() if all(step.is_rule for step in p)})
    thorough = quickest_of_the_best(scores)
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


def quickest_of_the_best(scores: Mapping[Pipeline, Score]) -> Pipeline:
    """Among the pipelines that are as good as the best, or all but, the one with the least work."""
    limit = min(score.loss for score in scores.values()) * (1 + _NO_REAL_GAIN)
    good = (pipeline for pipeline, score in scores.items() if score.loss <= limit)
    return min(good, key=lambda p: (sum(not step.is_rule for step in p), len(p), scores[p].loss))
