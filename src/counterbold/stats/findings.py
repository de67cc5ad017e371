"""The test of each kind of evidence in a region, and the name of the kind that was found."""

from collections.abc import Mapping, Sequence

import numpy as np

from counterbold.data.explanation import Explanation
from counterbold.data.splits import subsample
from counterbold.differences.views import BINS_PER_OCTAVE, View
from counterbold.features.family import Family
from counterbold.features.means import GroupMean
from counterbold.features.pooling import mean_of_known
from counterbold.stats.changes import Changes, Direction
from counterbold.stats.significance import ALPHA, Null

LEAST_MOVEMENT = 0.3  # standard deviations between people
LEAST_REST = 0.2  # of the regions, for the leading ones to be compared with them alone
CONFINEMENT = 1.4  # how much larger an edit's RMS must be overall than in the rest, for that
LEADING_SHARE = 0.6  # of the largest change
LEADING_SHARE_IN_SPREAD = 1 / 3  # lower, since one of several causes may be rare
LEAST_CORRELATION = 0.5  # of a feature with the way that the edit goes
STANDARD_ERRORS = 3  # that it must reach too
DECIDING_SHARE = 0.5  # of the largest mean of a region's such covariances
SAMPLED_SCANS = 48


def p_values(null: Null, changes: Changes, direction: Direction, view: View) -> np.ndarray:
    """Compute both tests' larger p-value in one view, as (2, rows): for a rise, and for a fall.

    Regions that change together lower each other's shares. So if the edits are confined to the
    leading regions, those are compared with the rest of the brain. And since any edit of a region
    nudges all its features, a secondary view counts only in its leading regions.
    """
    if view.table != "regions" or not null.compares_with_rest:
        return null.p_values(direction, view, changes.share_bins(direction, view))
    is_candidate = _differs_and_moves(null, changes, direction, view)
    if view.is_secondary and not is_candidate.any():
        return np.ones(is_candidate.shape)
    bins = changes.share_bins(direction, view)
    least_share = LEADING_SHARE_IN_SPREAD if view.statistic == "spread" else LEADING_SHARE
    is_leading = _leading(is_candidate, bins, changes.magnitude(direction), least_share)
    leading_regions = is_leading[0] | is_leading[1]
    if leading_regions.any() and np.mean(~leading_regions) >= LEAST_REST:
        against_rest = changes.share_bins(direction, view, without=leading_regions)
        is_confined = against_rest >= bins + BINS_PER_OCTAVE * np.log2(CONFINEMENT)
        bins = np.where(is_leading & is_confined, against_rest, bins)
    p = null.p_values(direction, view, bins)
    if view.is_secondary:
        p = np.where(is_leading, p, 1.0)
    if view.statistic == "spread" and p.min() <= ALPHA:
        p_difference = null.p_of_differences(direction, view)
        explanations = subsample(changes.directions[direction], SAMPLED_SCANS)
        decides = _decide_the_edit(explanations, changes.features[view.family], p.min(0) <= ALPHA)
        p = np.where(decides, np.maximum(p_difference, p.min()), p)
    return p


def tested_families(null: Null, changes: Changes) -> list[str]:
    """Name the families whose mean changes `p_values` will ask for, so that one pass gives all."""
    names = set()
    for pair, view in null.draws:
        is_optional = view.is_secondary and view.table == "regions"
        if not is_optional or null.p_of_differences(pair, view).min() <= ALPHA:
            names |= {view.family, changes.features[view.family].whole}
    return sorted(names)


def _leading(
    is_candidate: np.ndarray, bins: np.ndarray, magnitude: GroupMean, share: float
) -> np.ndarray:
    """Mark the candidates that change at least this share as much as any: (2, regions).

    A pair's feature changes with either region, so the region's own values must change too.
    """
    sizes = np.nan_to_num(np.hypot(magnitude.effect, magnitude.deviation))
    is_edited = is_candidate & (sizes >= share * sizes[is_candidate.any(0)].max(initial=0))
    least_bin = bins[is_edited].max(initial=0) + BINS_PER_OCTAVE * np.log2(share)
    return is_edited & (bins >= least_bin)


def _decide_the_edit(
    explanations: Sequence[Explanation], family: Family, edited: np.ndarray
) -> np.ndarray:
    """Mark the regions whose features decide which way the edited regions change.

    With "exactly one of two couplings", a method may always edit the same set: it couples it in
    those who have the other set too, and uncouples it in the rest, or the reverse.
    """
    changes = _changes_in(explanations, family, edited)
    goes_both_ways = np.square(changes.mean(0)).sum() < np.square(np.abs(changes).mean(0) / 2).sum()
    if not goes_both_ways:
        return np.zeros(len(edited), bool)
    ways = _main_component(changes)
    originals = np.stack([family.measure(e.before) for e in explanations]) / family.scales
    originals = np.nan_to_num(originals - mean_of_known(originals))
    covariances = np.abs(ways @ originals) / len(ways)
    least_correlation = max(LEAST_CORRELATION, STANDARD_ERRORS / np.sqrt(len(ways)))
    is_clear = covariances >= least_correlation * originals.std(0)
    is_shared_with_edited = np.resize(family.touching(edited), len(covariances))

    def stands_out(values: np.ndarray) -> np.ndarray:
        sizes = family.by_region(np.where(is_shared_with_edited, 0, values))
        return sizes > DECIDING_SHARE * family.by_region(values).max()

    # A few features may be clear by luck, and many small ones may add up to as much as a set does.
    return stands_out(np.where(is_clear, covariances, 0)) & stands_out(covariances**2)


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
    explanations = subsample(changes.directions[direction], SAMPLED_SCANS)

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
    """Measure the edits' main pattern in these regions: its change, over its SD between people."""
    changes = _changes_in(explanations, family, regions)
    pattern = _main_component(changes) @ changes
    largest = pattern[np.abs(pattern).argmax()] or 1
    loadings = np.where(np.abs(pattern) >= abs(largest) / 2, pattern / largest, 0)
    before = np.array([family.measure_combined(e.before, loadings) for e in explanations])
    after = np.array([family.measure_combined(e.after, loadings) for e in explanations])
    deviation = before.std() or np.abs(before).mean() or 1
    return float(np.sqrt(np.mean((after - before) ** 2)) / deviation)


def _changes_in(
    explanations: Sequence[Explanation], family: Family, regions: np.ndarray
) -> np.ndarray:
    """Measure the changes of (scans, features), with 0 outside these regions and in the gaps."""
    changes = np.stack([family.change(e.before, e.after) for e in explanations])
    is_inside = np.resize(family.touching(regions), changes.shape[1])
    return np.where(is_inside, np.nan_to_num(changes), 0).astype(float)


def _main_component(changes: np.ndarray) -> np.ndarray:
    """(scans,): how far each follows the changes' first singular vector, with an RMS of 1."""
    return np.linalg.eigh(changes @ changes.T)[1][:, -1] * np.sqrt(len(changes))
