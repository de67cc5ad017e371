"""The default null: a linear stand-in for the classifier, refitted to shuffled labels.

The stand-in is the nearest-mean classifier. Its edit is the difference between the class means, so
all permutations together are one matrix product.
"""

from collections.abc import Iterator

import numpy as np
import torch

from counterbold.analysis.fields import Fields, mean_of_known
from counterbold.analysis.significance import (
    BINS,
    Draws,
    Pair,
    View,
    counted,
    rise_and_fall,
    rms,
    share_bins,
    whole,
)
from counterbold.classifiers.reference import MOST_VALUES
from counterbold.controls.covariates import number
from counterbold.controls.shuffling import Units, orders, with_labels
from counterbold.data.cohort import Cohort

CHUNK_VALUES = 1 << 21


def units_for(known: Cohort, pair: Pair, regressor: bool, fields: Fields, uses_time: bool) -> Units:
    width = fields.regions * max(
        1, fields.frames * uses_time, fields.regions // 2 * bool(fields.frames)
    )
    return Units.of(with_labels(known, None if regressor else pair), max(100, MOST_VALUES // width))


def surrogate_draws(
    units: Units,
    pair: Pair,
    regressor: bool,
    fields: Fields,
    views: list[View],
    count: int,
    rng: np.random.Generator,
) -> Iterator[tuple[View, Draws]]:
    """A regressor's pair is ("higher", "lower")."""
    labels = np.array(
        [-number(label) if regressor else label == pair[1] for label in units.labels], float
    )
    for rows in units.members:
        labels[rows] -= labels[rows].mean()
    y = torch.tensor(np.vstack([labels, labels[orders(units.strata, count, rng)]])).float()
    sizes: dict[str, np.ndarray] = {}
    for family in dict.fromkeys(family for _, family in views):
        x, own = _centred(units, fields, family), [view for view in views if view[1] == family]
        parts = torch.arange(count).split(max(16, CHUNK_VALUES // x.shape[1]))
        contrasts, sizes[family] = (
            _contrasts(x, [y[:1], *(y[1 + p] for p in parts)]),
            np.empty(count, np.float32),
        )
        t = next(contrasts)[1]
        real = (rise_and_fall(fields, view, t)[..., 0] for view in own)
        draws = [Draws(found, np.empty(count), np.zeros(BINS, int)) for found in real]
        for part, (difference, t) in zip(parts, contrasts, strict=True):
            sizes[family][part] = rms(difference)
            for view, found in zip(own, draws, strict=True):
                found.strongest[part] = rise_and_fall(fields, view, t).max((0, 1))
                size = sizes[whole(fields, family)][part]
                found.shares[:] += counted(share_bins(fields, view, difference, size))
        yield from zip(own, draws, strict=True)


def _contrasts(
    x: torch.Tensor, batches: list[torch.Tensor]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Σ yx, and Σ yx / √Σ y²x², as (features, labellings) for each batch of centred labels.

    With that error, a small class that is merely noisier does not seem to differ.
    """
    columns = x.split(max(1, CHUNK_VALUES // len(x)), 1)  # so that x is not held twice
    power = torch.cat([own.square().sum(0) for own in columns])
    varies = (power > 1e-10 * power.median())[:, None]
    for y in batches:
        difference = x.T @ y.T
        squares = torch.cat([own.square().T @ y.square().T for own in columns])
        t = difference * squares.clamp_(min=1e-37).rsqrt_() * varies
        yield difference.numpy(), t.numpy()


def _centred(units: Units, fields: Fields, family: str) -> torch.Tensor:
    """(units, features), less the mean of each stratum; 0 where a feature was not measured."""
    measure = getattr(fields, family)
    x = np.empty((len(units.scans), len(measure(units.scans[0][0]))), np.float32)
    for rows in units.members:
        total, count = np.zeros(x.shape[1]), np.zeros(x.shape[1], int)
        for row in rows:
            x[row] = mean_of_known(np.stack([measure(scan) for scan in units.scans[row]]))
            there = ~np.isnan(x[row])
            np.add(total, x[row], out=total, where=there)
            count += there
        mean = (total / count.clip(min=1)).astype(np.float32)
        for row in rows:
            x[row] -= mean
    return torch.from_numpy(x).nan_to_num_()
