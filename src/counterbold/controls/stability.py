"""Controls: would other training people, another seed or strength give the same mean change?

One fitted model edits everyone alike, so only a refit can tell whether the people matter.
"""

import numpy as np

from counterbold.controls.context import ControlContext
from counterbold.controls.verdict import NotApplicable, Verdict
from counterbold.data.splits import fold_numbers, subsample
from counterbold.stats.retraining import recipe_of

STABLE = 0.5  # correlation
MOST_SCANS = 400


def _verdict(r: float, scans: int, between: str) -> Verdict:
    sentence = f"The mean changes of {scans} scans correlate at {r:.2f} between {between}."
    return Verdict.of(r >= STABLE, sentence, r)


def halves(trial: ControlContext) -> Verdict:
    """The model and the method, each refitted to one half of the training people."""
    train, retrain = trial.fit.scans, recipe_of(trial.model, trial.retrain)
    sides, edits = fold_numbers(train.independent_groups, 2, train.labels), []
    for half in (train.where(side == k for side in sides) for k in range(2)):
        twin = trial.result.explainer.refitted(trial.fold, retrain(half), half)
        edits.append(trial.with_changes(trial.guided_changes(twin)))
    between = f"refits to two halves of the {len(train)} training scans"
    return _verdict(trial.agreement(*edits), len(trial.sample), between)


def folds(trial: ControlContext) -> Verdict:
    sides = ([e for e in trial.flipped if e.fold % 2 == k] for k in range(2))
    first, second = (subsample(side, MOST_SCANS) for side in sides)
    if not (first and second):
        raise NotApplicable("There is one model only; explain with folds to compare several.")
    r, by_overlap = trial.agreement(first, second), _overlap(len(trial.result.explainer.fits))
    verdict = _verdict(r, len(first) + len(second), "the odd and the even folds' models")
    if STABLE <= r < by_overlap + STABLE * (1 - by_overlap):
        return verdict.doubted(f"their shared training people alone can give {by_overlap:.2f}")
    return verdict


def _overlap(n_folds: int) -> float:
    """How the means of the odd and the even folds' models correlate if all they learn is noise."""
    trains_on = 1 - np.eye(n_folds)
    odd, even = trains_on[0::2].sum(0), trains_on[1::2].sum(0)
    return float(odd @ even / np.sqrt((odd @ odd) * (even @ even)))


def seeds(trial: ControlContext) -> Verdict:
    explainer = trial.result.explainer
    twin = explainer.refitted(trial.fold, trial.model, seed=explainer.training.seed + 1)
    edits = (trial.with_arrays(trial.edits(fitted)) for fitted in (None, twin))
    return _verdict(trial.agreement(*edits), len(trial.sample), "two seeds of the method")


def strengths(trial: ControlContext) -> Verdict:
    """Beyond the reconstruction, which they share."""
    edits = (trial.with_changes(trial.guided_changes(factor=factor)) for factor in (0.5, 2.0))
    return _verdict(trial.agreement(*edits), len(trial.sample), "half and twice the strength")
