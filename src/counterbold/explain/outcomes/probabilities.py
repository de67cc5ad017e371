"""An estimator's own probabilities, which need not be the softmax of its decision function."""

from collections.abc import Sequence

from counterbold.classifiers.model import Model
from counterbold.data.explanation import Explanation


def with_estimators_probabilities(
    explanations: Sequence[Explanation], model: Model
) -> list[Explanation]:
    """Correct a batch's probabilities, for Platt scaling and one-against-rest models."""
    calibrated = model.by_predict_proba()
    answered = [e for e in explanations if e.probability_before is not None]
    if calibrated is None or not answered:
        return list(explanations)
    before = calibrated.scores([e.before for e in answered]).softmax(1)
    after = calibrated.scores([e.after for e in answered]).softmax(1)
    replaced = {}
    for explanation, old, new in zip(answered, before, after, strict=True):
        target = model.classes.index(str(explanation.target))
        replaced[explanation] = explanation.altered(
            probability_before=float(old[target]), probability_after=float(new[target])
        )
    return [replaced.get(e, e) for e in explanations]
