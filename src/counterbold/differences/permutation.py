"""The permutation test of one pair of classes, or of a regressor's labels.

The label and the features are both freed of the nuisances, and the label's residuals are permuted
(Smith's procedure; Winkler et al., 2014). The difference of the class means is also the edit of a
nearest-mean classifier, so the same matrix product gives the edits for shuffled labels.
"""

from collections.abc import Iterator

import numpy as np
import torch

from counterbold.differences.design import Design
from counterbold.differences.units import PermutationUnits
from counterbold.differences.views import (
    NullDraws,
    View,
    counted,
    rise_and_fall,
    rms,
    share_bins,
)
from counterbold.features.feature_set import FeatureSet
from counterbold.features.pooling import mean_of_known

CHUNK_VALUES = 1 << 21
LEAST_RESIDUAL = 1e-4  # of a feature's squares; less would be rounding
MOST_LEVERAGE, MOST_DILUTION = 0.9, 4.0


def permuted_labels(
    design: Design, labels: np.ndarray, count: int, rng: np.random.Generator
) -> torch.Tensor:
    """(1 + count, units): the labels' residuals, and then those of their permutations."""
    real = design.residuals(labels[:, None])
    units = design.units
    donors = units.donors(units.strata, count, rng).T
    # A family's label keeps its weight in a family of another size.
    sizes = np.bincount(units.clusters)[units.clusters]
    permuted = design.residuals(real[donors, 0] * np.sqrt(sizes[donors] / sizes[:, None]))
    return torch.tensor(design.decorrelated(np.hstack([real, permuted])).T).float()


def draws_of(
    design: Design, labels: np.ndarray, y: torch.Tensor, fields: FeatureSet, views: list[View]
) -> Iterator[tuple[View, NullDraws]]:
    """y: the `permuted_labels` of these labels."""
    count = len(y) - 1
    inflation = torch.tensor((1 - design.leverage.clip(max=MOST_LEVERAGE)) ** -2).float()
    sizes: dict[str, np.ndarray] = {}  # of each permutation's edit, by family
    for family in dict.fromkeys(family for _, family in views):
        x = features_of(design.units, fields, family)
        unadjusted = _slopes(x, labels)
        for chunk in _chunks(x):
            chunk[:] = design.decorrelated(design.residuals(np.ascontiguousarray(chunk)))
        parts = torch.arange(count).split(max(16, CHUNK_VALUES // x.shape[1]))
        batches = [y[:1], *(y[1 + part] for part in parts)]
        contrasts = contrasts_of(x, batches, inflation, design.units.has_relatives)
        difference, t = next(contrasts)
        draws = {
            view: NullDraws.begun(fields, view, t, count) for view in views if view[1] == family
        }
        # A real model also learns the nuisances, which dilutes the share of all else in its edit.
        dilution = max(1, rms(unadjusted)[0] / rms(difference / float(y[0] @ y[0]))[0])
        sizes[family] = np.empty(count, np.float32)
        for part, (difference, t) in zip(map(np.asarray, parts), contrasts, strict=True):
            sizes[family][part] = rms(difference) * min(dilution, MOST_DILUTION)
            size = sizes[fields[family].whole][part]
            for view, drawn in draws.items():
                drawn.strongest[part] = rise_and_fall(fields, view, t).max((0, 1))
                drawn.shares[:] += counted(share_bins(fields, view, difference, size))
        yield from draws.items()


def contrasts_of(
    x: np.ndarray, batches: list[torch.Tensor], inflation: torch.Tensor, has_relatives: bool = False
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Σ yx, and Σ yx / √Σ wy²x², as (features, labellings) for each batch of labels' residuals.

    With that error, a small class that is merely noisier does not seem to differ. The `inflation`
    w = 1 / (1 - leverage)² makes up for what the nuisances' fit takes from each residual (HC3).

    Among families a few units weigh most, and an error that holds the effect itself would cap t
    near the threshold. There x − by, with b the label's slope, stands for x in it. Elsewhere that
    only makes the test less exact.
    """
    chunks = list(map(torch.from_numpy, _chunks(x)))
    power = torch.cat([chunk.square().sum(0) for chunk in chunks])
    is_constant = (power <= 1e-10 * power.median())[:, None]
    for y in batches:
        difference, weights = torch.from_numpy(x).T @ y.T, y.square() * inflation
        squares = torch.cat([chunk.square().T @ weights.T for chunk in chunks])
        if has_relatives:
            slope = difference / y.square().sum(1).clamp(min=1e-30)
            cross, of_labels = torch.from_numpy(x).T @ (weights * y).T, (weights * y**2).sum(1)
            residual = squares - 2 * slope * cross + slope**2 * of_labels
            squares = residual.maximum(LEAST_RESIDUAL * squares)
        t = difference * squares.clamp_(min=1e-37).rsqrt_()
        yield difference.numpy(), t.masked_fill_(is_constant, 0).numpy()


def features_of(units: PermutationUnits, fields: FeatureSet, family: str) -> np.ndarray:
    """(units, features), with NaN where one was not measured."""
    measure = fields[family].measure
    x = np.empty((len(units.scans), len(measure(units.scans[0][0]))), np.float32)
    for row, scans in enumerate(units.scans):
        values = [measure(scan) for scan in scans]
        x[row] = mean_of_known(np.stack(values)) if values[1:] else values[0]
    return x


def _slopes(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(features, 1): on the labels alone."""
    y = (labels - labels.mean()).astype(np.float32)
    return np.concatenate([_covariation(y, chunk) for chunk in _chunks(x)])[:, None] / (y @ y)


def _covariation(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Σ yx for centred y, with each feature's mean in its gaps."""
    sums = y @ x
    if np.isnan(sums).any():
        is_known = ~np.isnan(x)
        weights = np.stack([y, np.ones_like(y)])
        sums, totals = weights @ np.where(is_known, x, 0)
        of_labels, counts = weights @ is_known.astype(x.dtype)
        sums -= of_labels * totals / counts.clip(min=1)
    return sums


def _chunks(x: np.ndarray) -> list[np.ndarray]:
    """Views of some features each, so that x is never held twice."""
    width = max(1, CHUNK_VALUES // len(x))
    return [x[:, start : start + width] for start in range(0, x.shape[1], width)]
