"""Searching every family of features for factors, before the model is asked about them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.classifiers.builtin.reference import shared_frames
from counterbold.data.cohort import Cohort
from counterbold.data.units import Units
from counterbold.data.windows import crop_or_pad
from counterbold.features import FAMILIES
from counterbold.features.bands import BANDS
from counterbold.features.family import have_frame_times
from counterbold.methods.anchored.factors.factor import Factor
from counterbold.methods.anchored.factors.fit.components import components
from counterbold.methods.anchored.factors.fit.discovery import Grown, Level, Search
from counterbold.methods.anchored.factors.fit.division import Division
from counterbold.methods.anchored.factors.fit.growth import widened
from counterbold.methods.anchored.factors.fit.responses import Probe
from counterbold.methods.anchored.group.factor import GroupFactor
from counterbold.runtime.products import row_products

SERIES_FAMILIES = ("connections", "lags", "bands", "dynamics", "peaks")
SEARCHED_LAGS = 5  # frames
MOST_REGIONS = 400  # of a series, between which pairs are searched
FEWEST_SEARCHED, MOST_SEARCHED = 100, 800  # scans
MOST_VALUES = 1 << 26  # scans × features
MOST_CLEAR, MOST_WEAK = 40, 8  # factors
MOST_EDGES_FOR_WEAK = 20_000  # of a matrix, each of whose moves must be projected to stay valid
FEWEST_WEAK_FEATURES = 3
LEAST_CORRELATION = 0.18  # of a weak factor with being in a class
LEAST_STABILITY = 0.3  # of a weak factor
MANY_FEATURES, COMPONENTS = 1000, 10  # of people's differences, removed for a second search
HEAD_START = {"pattern": 1.5, "peaks": 1.3}
LEAST_REAL_SHARE = 0.15
LEAST_RELEVANCE = 0.01  # of an element of a large map
MEDIAN_FEATURES = 500  # that estimate a scan's overall level


class Candidate(NamedTuple):
    """A factor, and the share of resampled cohorts in which it is found again."""

    factor: Factor
    division: Division
    stability: Callable[[], float]  # costly, and rarely needed; NaN for the model's own weights

    @property
    def is_a_set(self) -> bool:
        """Whether it has more than a feature or two."""
        return bool(self.factor.loadings.count_nonzero() >= FEWEST_WEAK_FEATURES)

    @property
    def is_personal(self) -> bool:
        """Whether it clearly marks only some people of a class."""
        return self.division.is_clear and self.division.marks_a_minority

    @property
    def sharpness(self) -> float:
        """Rank factors that mark the same scans: the sharpest is likeliest to be the cause.

        A shared time course or burst makes regions correlate, and not the other way round.
        """
        return self.division.separation * HEAD_START.get(self.factor.family, 1)


class Candidates(NamedTuple):
    """The candidates, and how much of the classes' difference a new cohort would have too.

    A model that memorised the training scans has only that share of its gap on new ones.
    """

    factors: list[Candidate]
    real_share: float


def candidates(probe: Probe, group: GroupFactor, resamples: Tensor) -> Candidates:
    """List the factors that clearly divide the training scans, and the best of the others.

    resamples: (draws, scans), how often each scan is drawn.
    """
    train, classes, units = probe.train, probe.classes, probe.units
    searches = _searches(train, classes, units, group.relevance)
    tables = probe.tables([search.features for search in searches])
    real_share = _real_share(tables[0], classes)
    clear: list[Candidate] = []
    weak: list[Candidate] = []
    for search, x in zip(searches, tables, strict=True):
        for candidate in _in_family(search, x, classes, resamples):
            (clear if candidate.division.is_clear else weak).append(candidate)
    if train.scan_kind.has_bounds and tables[0].shape[1] > MOST_EDGES_FOR_WEAK:
        weak = []
    weak.sort(key=lambda candidate: -candidate.division.correlation)
    stable = (candidate for candidate in weak if candidate.stability() >= LEAST_STABILITY)
    weak = list(islice(stable, MOST_WEAK))
    clear.sort(key=lambda candidate: -candidate.division.separation)
    if searches[0].family == "connections":
        of_model = _of_the_model(searches[0], tables[0], classes, group)
        weak = [*(one for one in of_model if not _is_among(one, clear)), *weak]
    return Candidates([*clear[:MOST_CLEAR], *weak[:MOST_WEAK]], real_share)


def _real_share(x: Tensor, classes: Tensor) -> float:
    """Estimate how much of the classes' squared difference in x (scans, features) is not noise."""
    members = F.one_hot(classes.unique(return_inverse=True)[1]).float()
    mean = x.mean(0)
    of_classes = (F.normalize(members, dim=0).T @ x).square().sum()
    between = float(of_classes - len(x) * mean.square().sum())
    variance = sum(float((row - mean).square().sum()) for row in x) / (len(x) - 1)
    by_chance = (members.shape[1] - 1) * variance
    return max(LEAST_REAL_SHARE, 1 - by_chance / max(between, 1e-30))


def _of_the_model(
    search: Factor, x: Tensor, classes: Tensor, group: GroupFactor
) -> Iterator[Candidate]:
    """Take the sets of connections that the group factor's weights fall into."""
    weights = group.witness.model.weight.abs().amax(1).cpu()
    n_edges = search.n_regions * (search.n_regions - 1) // 2
    if x.shape[1] < n_edges:  # only some regions were searched
        return
    weights = weights[-n_edges:] if search.kind.has_time else weights[:n_edges]
    for on_edges in components(weights, search.n_regions):
        loadings = F.pad(on_edges, (0, x.shape[1] - n_edges))
        factor = replace(search, loadings=loadings).narrowed(loadings)
        is_a_set = loadings.count_nonzero() >= FEWEST_WEAK_FEATURES
        if is_a_set and len(factor.regions) <= _few(search.n_regions):
            yield Candidate(factor, Division.of(x @ loadings, classes), stability=lambda: torch.nan)


def _is_among(candidate: Candidate, others: list[Candidate]) -> bool:
    regions = set(candidate.factor.regions)
    alike = (other.factor for other in others if other.factor.family == candidate.factor.family)
    return any(len(regions & set(factor.regions)) > len(regions) / 2 for factor in alike)


def _in_family(search: Factor, x: Tensor, classes: Tensor, resamples: Tensor) -> list[Candidate]:
    def narrowed(loadings: Tensor) -> Factor:
        return replace(search, loadings=loadings).narrowed(loadings)

    def is_small(loadings: Tensor) -> bool:
        return len(narrowed(loadings).regions) <= _few(search.n_regions)

    def worth_trying(sets: Search, grown: Iterable[Grown]) -> Iterator[Candidate]:
        for one in grown:
            is_a_set = one.loadings.count_nonzero() >= FEWEST_WEAK_FEATURES
            is_weak_set = is_a_set and one.division.correlation > LEAST_CORRELATION
            if not (one.division.is_clear or is_weak_set):
                continue
            is_near = replace(search, loadings=one.loadings).among(narrowed(one.loadings).elements)
            loadings = widened(sets.x, one.loadings, is_near, sets.is_signed)
            stability = sets.stability(one, resamples)
            parts = _by_band(loadings) if search.family == "bands" else [loadings]
            for part in parts:
                division = Division.of(sets.x @ part, classes) if len(parts) > 1 else one.division
                yield Candidate(narrowed(part), division, stability)

    is_signed = search.family == "lags"  # which of a pair comes first is arbitrary
    level = _remove_overall_level(x)
    sets = Search(x, classes, is_signed, is_small, level)
    first = list(worth_trying(sets, sets))
    if search.family not in ("connections", "activation") or x.shape[1] < MANY_FEATURES:
        return first
    # A weak cause drowns in the main ways in which real people and sites differ.
    clear = [candidate for candidate in first if candidate.division.is_clear]
    sets = Search(_without_leading_components(x), classes, is_signed, is_small)
    second = [one for one in worth_trying(sets, sets.by_mean()) if one.division.is_clear]
    known = [set(candidate.factor.regions) for candidate in clear]
    clear += [candidate for candidate in second if set(candidate.factor.regions) not in known]
    weak = [one for one in first if not one.division.is_clear and not _is_among(one, clear)]
    return [*clear, *weak]


def _by_band(loadings: Tensor) -> list[Tensor]:
    """Split a set at the gaps between its bands, which in z-scored series compete."""
    by_band = loadings.view(BANDS, -1)
    is_in = by_band.sum(1) > by_band.sum(1).max() / 4
    stretch = (~is_in).cumsum(0)
    return [
        (by_band * (is_in & (stretch == k))[:, None]).flatten() for k in stretch[is_in].unique()
    ]


def _without_leading_components(x: Tensor) -> Tensor:
    """Regress the leading principal components out of x (scans, features), in place."""
    count = min(COMPONENTS, len(x) // 20)
    leading = torch.linalg.eigh(row_products(x)).eigenvectors[:, -count:]
    return x.addmm_(leading, leading.T @ x, alpha=-1)


def most_scans(train: Cohort) -> int:
    """Say how many scans can be searched in bounded memory."""
    features = train[0].encoded.shape[1]
    if train.scan_kind.has_time:
        features = 3 * min(features, MOST_REGIONS) ** 2 // 2 + 16 * features
    return max(FEWEST_SEARCHED, min(MOST_SEARCHED, MOST_VALUES // features))


def _few(regions: int) -> float:
    """Say how many regions a factor may have. Wider evidence is the group factor's."""
    return max(regions / 4, min(0.6 * regions, 24))


def _searches(train: Cohort, classes: Tensor, units: Units, relevance: Tensor) -> list[Factor]:
    """Make a factor without loadings for each family, whose `features` are those to search."""
    kind = train.scan_kind
    everywhere, nothing = torch.arange(len(relevance)), torch.zeros(0)
    if not kind.has_time:
        family = "connections" if kind.has_connections else "activation"
        is_read = relevance > LEAST_RELEVANCE
        if family == "activation" and len(relevance) >= MANY_FEATURES and is_read.any():
            everywhere = everywhere[is_read]  # else a blob is lost among the voxels around it
        return [Factor(kind, len(relevance), family, everywhere, nothing)]
    regions = relevance.topk(min(MOST_REGIONS, len(relevance))).indices.sort().values
    by_lag = torch.ones(SEARCHED_LAGS) / SEARCHED_LAGS
    is_timed = have_frame_times(train)
    searches = [
        Factor(
            kind, len(relevance), name, regions, nothing, by_lag=by_lag if name == "lags" else None
        )
        for name in SERIES_FAMILIES
        if (is_timed or not FAMILIES[name].needs_frame_times) and len(regions) > 1
    ]
    course = _time_course(train, classes, units) if is_timed else torch.ones(1, 1)
    return [*searches, Factor(kind, len(relevance), "pattern", everywhere, nothing, course=course)]


def _time_course(train: Cohort, classes: Tensor, units: Units) -> Tensor:
    """Find the time course (frames, 1) in which the classes' mean scans differ most."""
    frames = shared_frames(train)
    members = F.one_hot(classes).float()
    contrasts = F.normalize(members - members.mean(0), dim=0)
    differences = torch.zeros(contrasts.shape[1], frames, len(train.regions))
    for scan, contrast in zip(train, contrasts, strict=True):
        differences += contrast.view(-1, 1, 1) * crop_or_pad(units.standardize_scan(scan), frames)
    side_by_side = differences.transpose(0, 1).flatten(1)
    course = torch.linalg.svd(side_by_side, full_matrices=False).U[:, :1] * frames**0.5
    peaks_upwards = course.pow(3).sum() >= 0  # so that a factor rises where activity does
    return course if peaks_upwards else -course


def _remove_overall_level(x: Tensor) -> Level:
    """Centre x (scans, features), and regress out each scan's median, as with a global signal."""
    medians = x[:, :: max(1, x.shape[1] // MEDIAN_FEATURES)].median(1).values
    medians = F.normalize(medians - medians.mean(), dim=0, eps=1e-6)
    x -= x.mean(0)
    level = Level(medians, medians @ x)
    x.addr_(*level, alpha=-1)
    return level
