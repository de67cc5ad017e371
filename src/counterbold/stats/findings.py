"""The test of each kind of evidence in a region, and the name of the kind that was found."""

from collections.abc import Mapping, Sequence

import numpy as np

from counterbold.data.explanation import Explanation
from counterbold.data.splits import subsample
from counterbold.differences.views import BINS_PER_OCTAVE, View
from counterbold.features.family import Family
from counterbold.stats.changes import Changes, Direction
from counterbold.stats.significance import ALPHA, Null

LEAST_MOVEMENT = 0.3  # standard deviations between people
LEAST_REST = 0.2  # of the regions, for the leading ones to be compared with them alone
CONFINEMENT = 1.4  # how much larger an edit's RMS must be overall than in the rest, for that
NAMING_SCANS = 32


def p_values(null: Null, changes: Changes, direction: Direction, view: View) -> np.ndarray:
    """Compute both tests' larger p-value in one view, as (2, rows): for a rise, and for a fall.

    Regions that change together lower each other's shares. So if the edits are confined to the
    leading regions, which change at least half as much as the foremost, those are compared with
    the rest of the brain. And since any edit of a region nudges all its features, a secondary view
    counts only in its leading regions.
    """
    if view.table != "regions" or not null.compares_with_rest:
        return null.p_values(direction, view, changes.share_bins(direction, view))
    is_candidate = _differs_and_moves(null, changes, direction, view)
    if view.is_secondary and not is_candidate.any():
        return np.ones(is_candidate.shape)
    bins = changes.share_bins(direction, view)
    is_leading = is_candidate & (bins >= bins[is_candidate].max(initial=0) - BINS_PER_OCTAVE)
    leading_regions = is_leading[0] | is_leading[1]
    if leading_regions.any() and np.mean(~leading_regions) >= LEAST_REST:
        against_rest = changes.share_bins(direction, view, without=leading_regions)
        is_confined = against_rest >= bins + BINS_PER_OCTAVE * np.log2(CONFINEMENT)
        bins = np.where(is_leading & is_confined, against_rest, bins)
    p = null.p_values(direction, view, bins)
    return np.where(is_leading, p, 1.0) if view.is_secondary else p


def _differs_and_moves(
    null: Null, changes: Changes, direction: Direction, view: View
) -> np.ndarray:
    """Mark where the classes differ and the edits move a feature clearly: (2, regions)."""
    differs = null.p_of_differences(direction, view) <= ALPHA
    if not differs.any():
        return differs
    return differs & (changes.movement(direction, view) >= LEAST_MOVEMENT)


def kinds_of_evidence(
    null: Null,
    changes: Changes,
    direction: Direction,
    p_by_view: Mapping[View, np.ndarray],
    is_significant: np.ndarray,
) -> dict[str, np.ndarray]:
    """Give the columns `feature` and `statistic`, which are None unless a region is significant.

    One cause can show in several families, as a shared burst also couples its regions. The family
    that is named is the one that the edits change most distinctly.
    """
    passes = {view: is_significant & (p.min(0) <= ALPHA) for view, p in p_by_view.items()}
    views = [view for view in passes if passes[view].any()]
    families = list(dict.fromkeys(view.family for view in views))
    explanations = subsample(changes.directions[direction], NAMING_SCANS)

    def distinctness(name: str) -> float:
        regions = np.any([passes[view] for view in views if view.family == name], 0)
        return _distinctness(explanations, changes.features[name], regions)

    if len(families) > 1:
        families.sort(key=distinctness)
    features, statistics = np.full((2, len(is_significant)), None)
    for view in sorted(views, key=lambda v: (families.index(v.family), v.statistic == "mean")):
        is_candidate = _differs_and_moves(null, changes, direction, view).any(0)
        is_named = passes[view] | (is_significant & is_candidate)
        features[is_named] = changes.features[view.family].evidence
        statistics[is_named] = view.statistic
    return {"feature": features, "statistic": statistics}


def _distinctness(
    explanations: Sequence[Explanation], family: Family, regions: np.ndarray
) -> float:
    """Measure the edits' main pattern in these regions: its change, over its SD between people.

    The SD is the originals' or, if it is smaller, the counterfactuals'. Either may be a mixture.
    """
    changes = np.stack([family.measure(e.after) - family.measure(e.before) for e in explanations])
    is_inside = np.resize(family.touching(regions), changes.shape[1])
    changes = np.where(is_inside, np.nan_to_num(changes), 0).astype(float)
    pattern = np.linalg.eigh(changes @ changes.T)[1][:, -1] @ changes
    largest = pattern[np.abs(pattern).argmax()] or 1
    loadings = np.where(np.abs(pattern) >= abs(largest) / 2, pattern / largest, 0)
    before = np.array([family.measure_combined(e.before, loadings) for e in explanations])
    after = np.array([family.measure_combined(e.after, loadings) for e in explanations])
    deviation = min(before.std(), after.std()) or np.abs(before).mean() or 1
    return float(np.sqrt(np.mean((after - before) ** 2)) / deviation)
