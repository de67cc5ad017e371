"""The statistics of the permutation test, for the real labels and for shuffled ones.

The nuisances are regressed out of the label and the features, and the label's residuals are
permuted (Smith's procedure; Winkler et al., 2014). The difference of the class means is also the
edit of a nearest-mean classifier, so the same matrix product gives the edits for shuffled labels.
"""

from collections.abc import Iterator

import numpy as np
import torch

from counterbold.data.scan import Scan
from counterbold.differences.design import Design
from counterbold.differences.spread import Products
from counterbold.differences.units import PermutationUnits
from counterbold.differences.views import (
    NullDraws,
    View,
    histogram,
    pool_by_sign,
    rms,
    share_bins,
)
from counterbold.features.family import Family
from counterbold.features.feature_set import FeatureSet
from counterbold.features.pooling import mean_of_known
from counterbold.runtime.chunks import stack_in_chunks
from counterbold.runtime.products import product

CHUNK_VALUES = 1 << 21
PASS_VALUES = 1 << 24  # features × permutations
LEAST_RESIDUAL = 1e-4  # as a share of a feature's squares; less would be rounding
MOST_LEVERAGE = 0.9
MOST_DILUTION = 4.0


def permuted_labels(
    design: Design, labels: np.ndarray, count: int, rng: np.random.Generator
) -> torch.Tensor:
    """Permute the labels' residuals `count` times: (1 + count, units), with the real ones first."""
    real = design.residuals(labels[:, None])
    units = design.units
    donors = units.donors(units.strata, count, rng).T
    # A family's label keeps its weight in a family of another size.
    sizes = np.bincount(units.clusters)[units.clusters]
    permuted = design.residuals(real[donors, 0] * np.sqrt(sizes[donors] / sizes[:, None]))
    return torch.tensor(design.decorrelate(np.hstack([real, permuted])).T).float()


def draw_nulls(
    design: Design, labels: np.ndarray, y: torch.Tensor, features: FeatureSet, views: list[View]
) -> dict[View, NullDraws]:
    """Compute each view's statistics for the real labels and for every permutation.

    labels: (units,), as numbers. y: their `permuted_labels`.
    """
    count = len(y) - 1
    inflation = torch.tensor((1 - design.leverage.clip(max=MOST_LEVERAGE)) ** -2).float()
    edit_sizes: dict[str, np.ndarray] = {}  # by family: the RMS of each permutation's edit
    draws: dict[View, NullDraws] = {}
    for family in dict.fromkeys(view.family for view in views):
        x = _measure_units(design.units, features[family])
        x /= features[family].scales
        unadjusted_slopes = _slopes(x, labels)
        for chunk in _chunks(x):
            chunk[:] = design.residuals(np.ascontiguousarray(chunk))
        spread_view = View("regions", family, "spread")
        products = Products.of(x, features[family]) if spread_view in views else None
        for chunk in _chunks(x):
            chunk[:] = design.decorrelate(chunk)
        batches = torch.arange(count).split(max(16, CHUNK_VALUES // x.shape[1]))
        labellings = [y[:1], *(y[1 + batch] for batch in batches)]
        statistics = _differences_and_t(x, labellings, inflation, design.rests_on_few)

        difference, t = next(statistics)
        family_views = [view for view in views if view.family == family and view != spread_view]
        draws |= {view: NullDraws.allocate(features, view, t, count) for view in family_views}
        # A real model also learns the nuisances, which dilutes the share of all else in its edit.
        adjusted_slopes = difference / float(y[0] @ y[0])
        dilution = min(max(1, rms(unadjusted_slopes)[0] / rms(adjusted_slopes)[0]), MOST_DILUTION)

        edit_sizes[family] = np.empty(count, np.float32)
        for batch, (difference, t) in zip(map(np.asarray, batches), statistics, strict=True):
            edit_sizes[family][batch] = rms(difference) * dilution
            size = edit_sizes[features[family].whole][batch]
            for view in family_views:
                draws[view].strongest[batch] = pool_by_sign(features, view, t).max((0, 1))
                draws[view].shares[:] += histogram(share_bins(features, view, difference, size))
        if products:
            shares = draws[View("regions", family)].shares
            draws[spread_view] = _draw_spread(design, products, y, inflation, shares)
    return draws


def _draw_spread(
    design: Design, products: Products, y: torch.Tensor, inflation: torch.Tensor, shares: np.ndarray
) -> NullDraws:
    """Test the products as any other features are. A spread has no side, so both are the same."""
    x = design.decorrelate(design.residuals(products.values))
    labellings = list(y.split(max(16, CHUNK_VALUES // x.shape[1])))
    statistics = _differences_and_t(x, labellings, inflation, design.rests_on_few)
    pooled = np.hstack([products.pool(t) for _, t in statistics])
    real = pooled[:, 0]
    return NullDraws(np.stack([real, real]), pooled[:, 1:].max(0), shares.copy())


def _differences_and_t(
    x: np.ndarray, labellings: list[torch.Tensor], inflation: torch.Tensor, rests_on_few: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Σ yx and t = Σ yx / √Σ wy²x², as (features, batch), for each batch of labels' residuals y.

    With that error, a small class that is merely noisier does not seem to differ. The `inflation`
    w = 1 / (1 - leverage)² makes up for what the nuisances' fit takes from each residual (HC3).

    Where a few units weigh most, an error that holds the effect itself would cap t near the
    threshold, however strong the effect. Then x − by replaces x in the error, where b is the
    label's slope. Elsewhere that would only make the test less exact.
    """
    power = torch.from_numpy(np.einsum("uf,uf->f", x, x))
    is_constant = (power <= 1e-10 * power.median())[:, None]
    # Each pass reads all of x, so it serves as many batches as there is room for.
    batch_values = x.shape[1] * max(len(y) for y in labellings)
    batches_per_pass = max(1, PASS_VALUES // batch_values)
    for start in range(0, len(labellings), batches_per_pass):
        batches = labellings[start : start + batches_per_pass]
        y = torch.cat(batches)
        sizes = [len(batch) for batch in batches]
        by_chunk = [
            _statistics(torch.from_numpy(chunk).T, y, inflation, rests_on_few).split(sizes, 2)
            for chunk in _chunks(x)
        ]
        for chunks in zip(*by_chunk, strict=True):
            difference, t = torch.cat(chunks, 1)
            yield difference.numpy(), t.masked_fill_(is_constant, 0).numpy()


def _statistics(
    x: torch.Tensor, y: torch.Tensor, inflation: torch.Tensor, rests_on_few: bool
) -> torch.Tensor:
    """Stack `_differences_and_t` as (2, features, n). x: (features, units). y: (n, units)."""
    difference = product(x, y.T)
    weights = y.square() * inflation
    variance = product(x.square(), weights.T)
    if rests_on_few:
        slope = difference / y.square().sum(1).clamp(min=1e-30)
        cross_term = product(x, (weights * y).T)
        label_term = (weights * y**2).sum(1)
        residual = variance - 2 * slope * cross_term + slope**2 * label_term
        variance = residual.maximum(LEAST_RESIDUAL * variance)
    t = difference * variance.clamp_(min=1e-37).rsqrt_()
    return torch.stack([difference, t])


def _measure_units(units: PermutationUnits, family: Family) -> np.ndarray:
    """(units, features): the mean of each unit's scans, with NaN where none was measured."""

    def mean_of(scans: list[Scan]) -> torch.Tensor:
        values = [family.measure(scan) for scan in scans]
        mean = mean_of_known(np.stack(values)) if len(values) > 1 else values[0]
        return torch.from_numpy(mean).float()

    def size(scans: list[Scan]) -> int:
        return sum(scan.size for scan in scans)

    return stack_in_chunks("Measuring the scans", mean_of, units.scans, size).numpy()


def _slopes(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(features, 1): each feature's slope on the labels, without the nuisances in the model."""
    y = (labels - labels.mean()).astype(np.float32)
    return np.concatenate([_covariation(y, chunk) for chunk in _chunks(x)])[:, None] / (y @ y)


def _covariation(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Σ yx for centred y, with each feature's mean in its gaps."""
    products = y @ x
    if np.isnan(products).any():
        is_measured = ~np.isnan(x)
        weights = np.stack([y, np.ones_like(y)])
        products, feature_sums = weights @ np.where(is_measured, x, 0)
        label_sums, counts = weights @ is_measured.astype(x.dtype)
        products -= label_sums * feature_sums / counts.clip(min=1)
    return products


def _chunks(x: np.ndarray) -> list[np.ndarray]:
    """Slices of some features each, so that x is never held twice."""
    width = max(1, CHUNK_VALUES // len(x))
    return [x[:, start : start + width] for start in range(0, x.shape[1], width)]
