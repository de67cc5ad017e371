"""Controls: would other training people, another seed or strength give the same mean change?

One fitted model edits everyone alike, so only a refit can tell whether the people matter.
"""

from collections.abc import Sequence

import numpy as np

from counterbold.controls.context import SAMPLE_IN_WORDS, ControlContext
from counterbold.controls.description import Description, StudyTerms
from counterbold.controls.verdict import NotApplicable, Verdict
from counterbold.data.explanation import Explanation
from counterbold.data.splits import fold_numbers, subsample
from counterbold.errors import counted
from counterbold.features.feature_set import FeatureSet
from counterbold.features.means import pearson
from counterbold.stats.retraining import retrainer_for
from counterbold.stats.summary import Changes, Summary

STABLE = 0.5  # the least correlation that passes
MOST_SCANS = 400  # of the odd folds, and of the even ones
AGREEMENT = (
    f"The two mean edits must correlate at {STABLE} or more, in the kind of feature where they "
    "agree best."
)


def halves(context: ControlContext) -> Verdict:
    """Refit the model and the method to each half of the training people, and compare the edits."""
    train = context.fit.scans
    retrain = retrainer_for(context.model, context.retrain)
    sides = fold_numbers(train.independent_groups, 2, train.labels)
    edits = []
    for k in range(2):
        half = train.where(side == k for side in sides)
        explainer = context.result.explainer.refitted(context.fold, retrain(half), half)
        edits.append(context.with_changes(context.guided_changes(explainer)))
    r = _agreement(context.summary, *edits)
    between = f"models fitted to two halves of the {counted(len(train), 'training scan')}"
    return _verdict(r, len(context.sample), between)


def folds(context: ControlContext) -> Verdict:
    """Compare the edits for the even folds' models with those for the odd folds' models."""
    even = subsample([e for e in context.flipped if e.fold % 2 == 0], MOST_SCANS)
    odd = subsample([e for e in context.flipped if e.fold % 2 == 1], MOST_SCANS)
    if not (even and odd):
        raise NotApplicable(
            "It needs flipped scans from the models of several cross-validation folds."
        )
    r = _agreement(context.summary, even, odd)
    verdict = _verdict(r, len(even) + len(odd), "the odd and the even folds' models")
    r_of_noise = _agreement_of_noise(len(context.result.explainer.fits))
    if STABLE <= r < r_of_noise + STABLE * (1 - r_of_noise):
        return verdict.with_doubt(
            f"but these models share training people, which alone can give {r_of_noise:.2f}"
        )
    return verdict


def seeds(context: ControlContext) -> Verdict:
    """Compare the edits with those of the method under another seed."""
    explainer = context.result.explainer
    reseeded = explainer.refitted(context.fold, context.model, seed=explainer.training.seed + 1)
    first = context.with_arrays(context.edit_sample())
    second = context.with_arrays(context.edit_sample(reseeded))
    r = _agreement(context.summary, first, second)
    return _verdict(r, len(context.sample), "two random seeds")


def strengths(context: ControlContext) -> Verdict:
    """Compare edits at half and twice the strength, less the reconstruction that they share."""
    weak = context.with_changes(context.guided_changes(factor=0.5))
    strong = context.with_changes(context.guided_changes(factor=2.0))
    r = _agreement(context.summary, weak, strong)
    return _verdict(r, len(context.sample), "edits of half and twice the strength")


def _verdict(r: float, n_scans: int, between: str) -> Verdict:
    scans = counted(n_scans, "scan")
    sentence = f"The mean edit of {scans} correlated at {r:.2f} between {between}."
    return Verdict.of(r >= STABLE, sentence, r)


def _agreement(
    summary: Summary, first: Sequence[Explanation], second: Sequence[Explanation]
) -> float:
    """Correlate the mean changes of two sets of edits, in the family where they agree best.

    The directions of edit are averaged, each weighted by its number of people. Where the findings
    are of a spread, the mean changes may cancel, so their SDs over people are correlated too.
    """
    features = FeatureSet.of([*first, *second])
    first_changes = Changes(first, features)
    second_changes = Changes(second, features)
    directions = [d for d in first_changes.directions if d in second_changes.directions]
    if not directions:
        raise NotApplicable("Too few people flipped in one direction to compare two sets of them.")

    def correlation(family: str, statistic: str) -> float:
        means = [
            (first_changes.mean(d, family), second_changes.mean(d, family)) for d in directions
        ]
        if statistic == "spread":
            correlations = [pearson(a.deviation, b.deviation) for a, b in means]
        else:
            correlations = [pearson(a.effect, b.effect) for a, b in means]
        n_people = [min(a.count.max(), b.count.max()) + 1e-9 for a, b in means]
        return float(np.average(correlations, weights=n_people))

    kinds = {(family, "mean") for family in _comparable_families(summary)}
    findings = summary.regions[summary.regions.significant]
    kinds |= set(zip(findings.feature, findings.statistic, strict=True))
    return max(correlation(family, statistic) for family, statistic in kinds)


def _comparable_families(summary: Summary) -> list[str]:
    """Name the families of features in which different people's edits may agree."""
    features = summary.features
    families = [features.main_family.name]
    if features.kind.has_time and not summary.ignores_time:
        families.append("pattern")
    if features.block_means:
        families.append("activation")
    return families


def _agreement_of_noise(n_folds: int) -> float:
    """Compute how the odd and the even folds' mean models correlate if they learn only noise."""
    trains_on = 1 - np.eye(n_folds)  # (models, folds)
    even = trains_on[0::2].sum(0)
    odd = trains_on[1::2].sum(0)
    return float(even @ odd / np.sqrt((even @ even) * (odd @ odd)))


def describe_halves(terms: StudyTerms) -> Description:
    """Put `halves` into words."""
    done = (
        f"The model and the method were fitted again to each half of the training {terms.people}, "
        f"and each then edited the same sample of {SAMPLE_IN_WORDS}."
    )
    return Description(done, AGREEMENT)


def describe_folds(terms: StudyTerms) -> Description:
    """Put `folds` into words."""
    done = (
        "The mean edit for the models of the odd cross-validation folds was compared with that for "
        "the even folds."
    )
    passes = (
        f"{AGREEMENT} These models share training {terms.people}, so even models of noise agree. "
        f"The correlation must therefore also close {STABLE:.0%} of the gap between theirs and 1."
    )
    return Description(done, passes)


def describe_seeds(terms: StudyTerms) -> Description:
    """Put `seeds` into words."""
    return Description(f"The method edited {SAMPLE_IN_WORDS} with two random seeds.", AGREEMENT)


def describe_strengths(terms: StudyTerms) -> Description:
    """Put `strengths` into words."""
    done = f"The method edited {SAMPLE_IN_WORDS} at half and at twice the chosen strength."
    return Description(done, AGREEMENT)
