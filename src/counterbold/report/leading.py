"""Choosing the few changes that a finding puts into words, and that its figure labels."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from counterbold.data.brain.places import far_apart
from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.data.splits import subsample
from counterbold.features.bands import band_limits
from counterbold.features.family import PairFamily
from counterbold.report.directions import Pool, signed_measure

NAMED_REGIONS = 8  # of one change; neighbours often share a name
NAMED_HUBS = 4  # and as many of their partners
NAMED_SETS = 3
LEADING_SHARE = 0.6  # of the largest change
LEAST_SHARE = 0.3  # likewise, for a change that a test supports
SETS_SHARE = 0.7  # of the leading connections' weight, which a few sets must hold to be named
BOTH_WAYS_SHARE = 0.25  # of the people's changes, which must go against the rest
SAMPLED_SCANS = 48
SECONDARY_FAMILIES = ("lags", "bands", "dynamics", "peaks")


class Connection(NamedTuple):
    """The mean change between two regions, which are given by their positions."""

    first: int
    second: int
    effect: float
    is_significant: bool


@dataclass(frozen=True)
class Change:
    """One kind of evidence that goes one way in a few regions, given by their positions."""

    evidence: str  # a family of features, such as "lags"; or "troughs", or "signal" for any
    sign: int  # 1 rises, -1 falls; 0 if it goes both ways, or has no way
    sets: tuple[tuple[int, ...], ...]  # of regions, the most changed first; mostly one set
    is_significant: bool
    partners: tuple[int, ...] = ()  # what the regions are coupled with, or come to lead
    connections: tuple[Connection, ...] = ()  # among all these, the largest first
    deciding: tuple[int, ...] = ()  # regions that decide which way it goes, if it goes both ways
    band: tuple[float, float] | None = None  # in cycles a frame
    is_widespread: bool = False  # a coupling with the rest of the brain, and not with `partners`
    is_named_by_label: bool = False  # since its areas are those of an opposite change
    is_either: bool = False  # each person needs only some of the sets
    is_unused: bool = False  # the real classes differ this way, but the edits hardly follow

    @property
    def regions(self) -> tuple[int, ...]:
        """Those of all its sets."""
        return tuple(region for regions in self.sets for region in regions)


def kind_of_evidence(pool: Pool) -> tuple[str, str]:
    """Name the family and the statistic of most significant regions, or else of the top factor."""
    summary = pool.summary
    is_significant = pool.regions("magnitude", "significant")
    features = pool.regions("magnitude", "feature")[is_significant]
    statistics = pool.regions("magnitude", "statistic")[is_significant]
    drawn = "connections" if signed_measure(summary) == "connectivity" else "activation"
    if not len(features):
        if pool.significant_connections.any():
            return "connections", "mean"
        family = _family_of_factors(pool)
        return (family if family in SECONDARY_FAMILIES else drawn), "mean"
    family, _ = Counter(features).most_common(1)[0]
    statistic, _ = Counter(statistics[features == family]).most_common(1)[0]
    if family != drawn == "activation" and pool.regions(drawn, "significant").any():
        # Raising a block or a task's response also moves its power, its peaks and its coupling.
        return drawn, "mean"
    return family, statistic


def leading_changes(pool: Pool, family: str, statistic: str) -> list[Change]:
    """Choose the significant changes, and then any that are as large but not significant."""
    if family not in ("connections", "activation") or statistic == "spread":
        changes = _changes_in_sample(pool, family, statistic)
    elif family == "activation":
        changes = _activation_changes(pool, np.nan_to_num(pool.effect(family)))
    else:
        changes = _coupling_changes(pool, np.nan_to_num(pool.effect(family)))
    is_significant = pool.regions("magnitude", "significant").any(0)
    if is_significant.any() and not any(change.is_significant for change in changes):
        # Pooled directions, or a region's connections, may pull both ways.
        regions = _top(pool, np.nan_to_num(pool.effect("magnitude")) * is_significant)
        return [Change("signal", 0, (regions,), True)] if regions else changes
    return changes


def largest_connections(pool: Pool) -> np.ndarray:
    """Give the mean change of each region's most changed connection: (regions,).

    Its mean connection can mislead: a region that loses a shared signal is less diluted by it,
    so all its other correlations rise a little.
    """
    square = _as_square(np.nan_to_num(pool.effect("connections")), len(pool.summary.names))
    largest = square[np.arange(len(square)), np.abs(square).argmax(1)]
    return np.where(np.isnan(pool.effect("coupling")), np.nan, largest)


def _family_of_factors(pool: Pool) -> str | None:
    """The family with the largest share in the model's change of mind."""
    shares: dict[str, float] = {}
    for e in subsample(pool.explanations, SAMPLED_SCANS):
        for factor in e.factor_changes:
            shares[factor.feature] = shares.get(factor.feature, 0) + factor.share
    return max(shares, key=shares.__getitem__, default=None)


def _activation_changes(pool: Pool, effect: np.ndarray) -> list[Change]:
    is_significant = pool.significant_regions("activation", effect)
    largest = np.abs(effect).max()
    changes = []
    for sign in (1, -1) if effect.max() >= largest else (-1, 1):
        sizes = (sign * effect).clip(min=0)
        regions = _top(pool, sizes * _are_leading(sizes, sizes > 0), NAMED_HUBS)
        if is_significant[sizes > 0].any():
            changes.append(Change("activation", sign, (_top(pool, sizes * is_significant),), True))
        elif regions and sizes.max() >= LEADING_SHARE * largest:
            changes.append(Change("activation", sign, (regions,), False))
        elif is_significant.any():
            changes += _smaller_changes(pool, sign, sizes >= LEAST_SHARE * largest)
    return sorted(changes, key=lambda change: not change.is_significant)


def _smaller_changes(pool: Pool, sign: int, is_edited: np.ndarray) -> list[Change]:
    """Name where the real classes differ most with this sign, and whether the edits follow."""
    differences = pool.class_differences("activation", sign)
    followed = _top(pool, differences * is_edited, NAMED_HUBS)
    regions = followed or _top(pool, differences)
    return (
        [Change("activation", sign, (regions,), False, is_unused=not followed)] if regions else []
    )


def _coupling_changes(pool: Pool, effect: np.ndarray) -> list[Change]:
    family = pool.summary.features["connections"]
    sizes = np.sqrt(family.by_region(effect**2))
    is_significant = _significant_in(pool, "connections")
    is_significant |= pool.regions("connectivity", "significant").any(0)
    is_edited = pool.effect("magnitude") > 0
    if (is_significant & is_edited).any():  # a frozen region's coupling only follows theirs
        is_significant &= is_edited
    is_supported = pool.significant_connections
    changes = []
    if is_significant.any() or is_supported.any():
        is_leading = _are_leading(effect, family.touching(is_significant))
        is_backed = is_supported | ~family.touching(~is_significant)  # or both its regions are
        is_leading |= is_backed & _are_leading(effect, is_backed | is_leading, LEAST_SHARE)
        hubs = is_significant if is_significant.any() else np.ones_like(is_significant)
        changes = _changes_of_pairs(pool, "connections", effect * is_leading, hubs, True)
        if len(changes) == 2 and not any(pair.is_significant for pair in changes[1].connections):
            changes.pop()  # a region may be significant for its other sign alone
        changes = [_as_tested(pool, change, is_significant, sizes) for change in changes]
        changes = [replace(change, is_either=_is_either(pool, change)) for change in changes]

    is_largest = np.zeros_like(is_significant)
    is_largest[list(_top(pool, sizes, NAMED_HUBS))] = True
    is_largest &= sizes >= LEADING_SHARE * sizes.max()
    if changes:
        named = [region for change in changes for region in change.regions]
        is_largest &= ~is_significant & (sizes > np.median(sizes[named]))
        is_largest[named] = False
    is_leading = _are_leading(effect, family.touching(is_largest) & ~is_supported)
    others = _changes_of_pairs(pool, "connections", effect * is_leading, is_largest, False)
    return changes + others[:1]


def _is_either(pool: Pool, change: Change) -> bool:
    """Whether most edits leave one of a change's sets nearly alone."""
    if len(change.sets) < 2:
        return False
    by_region = np.array([e.region_change() for e in subsample(pool.explanations, SAMPLED_SCANS)])
    by_set = np.array([np.nan_to_num(by_region[:, regions]).mean(1) for regions in change.sets])
    return bool(np.median(by_set.min(0) / by_set.max(0).clip(min=1e-30)) < LEAST_SHARE)


def _as_tested(pool: Pool, change: Change, is_significant: np.ndarray, sizes: np.ndarray) -> Change:
    """Name only regions that are significant, or that a significant connection joins to them."""
    joined = {end for pair in change.connections if pair.is_significant for end in pair[:2]}
    backed = joined.union(np.flatnonzero(is_significant).tolist())
    sets = [tuple(region for region in regions if region in backed) for regions in change.sets]
    partners = tuple(region for region in change.partners if region in backed)
    if change.partners:
        has_other_ends = bool(sets[0]) and 2 * len(partners) >= len(change.partners)
    else:
        sets = [regions for regions in sets if len(regions) > 1]
        has_other_ends = bool(sets)
    if has_other_ends:
        named = {*partners, *(region for regions in sets for region in regions)}
        pairs = tuple(pair for pair in change.connections if named.issuperset(pair[:2]))
        return replace(change, sets=tuple(sets), partners=partners, connections=pairs)
    goes_this_way = change.sign * pool.effect("coupling") > 0
    hubs = _top(pool, sizes * (is_significant & goes_this_way))
    hubs = hubs or tuple(region for region in change.regions if region in backed) or change.regions
    return Change("connections", change.sign, (hubs,), True, is_widespread=True)


def _changes_of_pairs(
    pool: Pool, family: str, effect: np.ndarray, may_be_hub: np.ndarray, is_significant: bool
) -> list[Change]:
    """Describe the rises and the falls of the leading pairs. effect: 0 for all other pairs."""
    square = _as_square(effect, len(may_be_hub))
    weights = {sign: (sign * square).clip(min=0) ** 2 for sign in (1, -1)}
    changes = []
    for sign in sorted(weights, key=lambda sign: -weights[sign].sum()):
        if weights[sign].sum() <= LEAST_SHARE * weights[-sign].sum():
            continue
        goes_this_way = weights[sign].max(1) > weights[-sign].max(1)
        sets = _dense_sets(weights[sign])
        partners: tuple[int, ...] = ()
        if not sets:
            hubs = _top(pool, weights[sign].sum(1) * (may_be_hub & goes_this_way), NAMED_HUBS)
            if not hubs:
                continue
            to_hubs = weights[sign][list(hubs)].sum(0)
            to_hubs[list(hubs)] = 0
            sets, partners = (hubs,), _top(pool, to_hubs, NAMED_HUBS)
        change = Change(family, sign, sets, is_significant, partners)
        if family == "connections":
            change = replace(change, connections=_connections_of(pool, change, sign * effect > 0))
        changes.append(change)
    return changes


def _dense_sets(weights: np.ndarray) -> tuple[tuple[int, ...], ...]:
    """Find a few sets within which most pairs change, if they hold most of (regions, regions)."""
    n_sets, set_of = sparse.csgraph.connected_components(
        sparse.csr_array(weights > 0), directed=False
    )
    by_region = weights.sum(1)
    by_set = np.bincount(set_of, by_region, n_sets)
    sets = []
    for number in np.argsort(-by_set, kind="stable")[:NAMED_SETS]:
        members = np.flatnonzero(set_of == number)
        n_pairs = np.count_nonzero(weights[np.ix_(members, members)])
        if n_pairs > LEADING_SHARE * len(members) * (len(members) - 1):
            sets.append(members[np.argsort(-by_region[members], kind="stable")])
    if sum(by_region[members].sum() for members in sets) < SETS_SHARE * by_region.sum():
        return ()
    return tuple(tuple(members[: 2 * NAMED_REGIONS].tolist()) for members in sets)


def _connections_of(pool: Pool, change: Change, is_leading: np.ndarray) -> tuple[Connection, ...]:
    first, second = edge_regions(len(pool.summary.names))
    named = [*change.regions, *change.partners]
    is_named = np.isin(first, named) & np.isin(second, named)
    effect, is_significant = pool.effect("connections"), pool.significant_connections
    edges = sorted(np.flatnonzero(is_leading & is_named), key=lambda i: -abs(effect[i]))
    return tuple(
        Connection(int(first[i]), int(second[i]), float(effect[i]), bool(is_significant[i]))
        for i in edges
    )


def _changes_in_sample(pool: Pool, name: str, statistic: str) -> list[Change]:
    """Describe evidence that no table holds, or whose mean may cancel, from some of the scans."""
    family = pool.summary.features[name]
    n_regions = len(pool.summary.names)
    sample = subsample(pool.explanations, SAMPLED_SCANS)
    by_scan = np.nan_to_num([family.measure(e.after) - family.measure(e.before) for e in sample])
    is_significant = _significant_in(pool, name)
    is_found = bool(is_significant.any())
    is_candidate = is_significant if is_found else np.ones(n_regions, bool)
    by_scan *= np.resize(family.touching(is_candidate), by_scan.shape[1])
    effect, sizes = by_scan.mean(0), np.sqrt(np.mean(by_scan**2, 0))
    if name == "pattern" or (statistic == "spread" and _goes_both_ways(by_scan[:, sizes.argmax()])):
        return _unsigned_changes(pool, name, sizes, is_significant)

    if name == "lags":
        square = _as_square(effect * _are_leading(effect, sizes > 0), n_regions)
        leads = (np.triu(square) - np.tril(square)).sum(1)
        leaders = _top(pool, leads * _are_leading(leads, leads > 0, LEAST_SHARE))
        followers = _top(pool, -leads * _are_leading(leads, leads < 0, LEAST_SHARE))
        return [Change(name, 1, (leaders,), is_found, followers)] if leaders else []
    if isinstance(family, PairFamily):
        leading = effect * _are_leading(effect, sizes > 0)
        return _changes_of_pairs(pool, name, leading, is_candidate, is_found)[:1]

    by_row = effect.reshape(-1, n_regions)  # a row for each band, or for peaks and for troughs
    row = int(np.square(by_row).sum(1).argmax())
    sign = 1 if np.sum(by_row[row] ** 3) > 0 else -1
    moved = (sign * by_row[row]).clip(min=0)
    regions = _top(pool, moved * _are_leading(moved, moved > 0, LEAST_SHARE))
    band = None
    if name == "bands":
        by_band = sign * by_row[:, list(regions)].sum(1)
        is_outside = np.r_[True, by_band < by_band[row] / 2, True]  # padded at both ends
        low = np.flatnonzero(is_outside[: row + 1])[-1]
        high = row + is_outside[row + 1 :].argmax()
        band = float(band_limits()[low]), float(band_limits()[high])
    evidence = "troughs" if name == "peaks" and row == 1 else name
    return [Change(evidence, sign, (regions,), is_found, band=band)] if regions else []


def _unsigned_changes(
    pool: Pool, name: str, sizes: np.ndarray, is_significant: np.ndarray
) -> list[Change]:
    """Describe a change by its RMS over scans, which `sizes` has for each feature."""
    family = pool.summary.features[name]
    by_region = np.sqrt(family.by_region(sizes**2))
    is_edited = _are_leading(by_region, is_significant | ~is_significant.any(), LEAST_SHARE)
    sets: tuple[tuple[int, ...], ...] = (_top(pool, by_region * is_edited),)
    if isinstance(family, PairFamily):
        is_leading = _are_leading(sizes, ~family.touching(~is_edited), LEAST_SHARE)
        sets = _dense_sets(_as_square(sizes * is_leading, len(is_edited)) ** 2) or sets
    # A spread is significant where nothing is edited only if the region decides the edit.
    is_deciding = is_significant & ~is_edited & (name != "pattern")
    deciding = _top(pool, is_deciding.astype(float))
    change = Change(name, 0, sets, bool(is_significant.any()), deciding=deciding)
    return [change] if change.regions else []


def _goes_both_ways(changes: np.ndarray) -> bool:
    rises, falls = changes.clip(min=0).sum(), -changes.clip(max=0).sum()
    return bool(min(rises, falls) > BOTH_WAYS_SHARE * (rises + falls))


def _significant_in(pool: Pool, family: str) -> np.ndarray:
    """Mark the regions that are significant in this kind of evidence, in any direction."""
    return (pool.regions("magnitude", "feature") == family).any(0)


def _are_leading(
    effect: np.ndarray, is_candidate: np.ndarray, share: float = LEADING_SHARE
) -> np.ndarray:
    """Mark the candidates that change at least this share as much as any of them."""
    sizes = np.abs(effect)
    return is_candidate & (sizes >= share * sizes[is_candidate].max(initial=0))


def _top(pool: Pool, sizes: np.ndarray, most: int = NAMED_REGIONS) -> tuple[int, ...]:
    """The positions of the largest sizes above 0, passing over the neighbours of a chosen voxel."""
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > 0)]
    names = list(pool.summary.names[order])
    chosen = far_apart(names, pool.summary.anatomy, most)
    return tuple(int(order[names.index(name)]) for name in chosen)


def _as_square(values: np.ndarray, n_regions: int) -> np.ndarray:
    square = np.zeros((n_regions, n_regions))
    square[edge_regions(n_regions)] = values
    return square + square.T
