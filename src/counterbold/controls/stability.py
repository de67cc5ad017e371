"""Controls: would other people, another fold, seed or strength give the same mean change?"""

from counterbold.controls.trial import Trial, Verdict, best_correlation
from counterbold.data.splits import at_most
from counterbold.errors import InputError

STABLE = 0.5  # correlation
MOST_SCANS = 400


def _verdict(r: float, between: str) -> Verdict:
    return Verdict.of(r >= STABLE, f"The mean changes correlate at {r:.2f} between {between}.", r)


def halves(trial: Trial) -> Verdict:
    changes = trial.summary.changes
    large = [d for d, own in changes.directions.items() if len({e.participant for e in own}) >= 4]
    both = [
        [(own[0], own[1]) for d in large if (own := changes.halves(d, family))]
        for family in trial.families
    ]
    return _verdict(best_correlation(both), "two halves of the people")


def folds(trial: Trial) -> Verdict:
    sides = ([e for e in trial.flipped if e.fold % 2 == k] for k in range(2))
    first, second = (at_most(own, MOST_SCANS) for own in sides)
    if not (first and second):
        raise InputError("There is one model only; explain with folds to compare several.")
    return _verdict(trial.agreement(first, second), "the odd and the even folds' models")


def seeds(trial: Trial) -> Verdict:
    explainer = trial.result.explainer
    twin = explainer.refitted(trial.fold, trial.model, seed=explainer.training.seed + 1)
    edits = (trial.with_arrays(trial.edits(own)) for own in (None, twin))
    return _verdict(trial.agreement(*edits), "two seeds of the method")


def strengths(trial: Trial) -> Verdict:
    """Beyond the reconstruction, which they share."""
    base = trial.edits(factor=None)
    weak, strong = (
        [
            e.original + x - y
            for e, x, y in zip(trial.sample, trial.edits(factor=k), base, strict=True)
        ]
        for k in (0.5, 2.0)
    )
    return _verdict(
        trial.agreement(trial.with_arrays(weak), trial.with_arrays(strong)),
        "half and twice the strength",
    )
