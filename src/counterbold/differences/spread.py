"""Where classes differ in how features vary over people, alone or together, and not in their means.

If a set of regions leads in some cases and trails in others, the square of a lag tells the classes
apart. If cases have exactly one of two couplings, the product of two connections does. There are
too many products to test, but a feature that divides people so varies more than the others. Which
features vary most can be seen without the labels, so choosing them leaves the test exact.
"""

from dataclasses import dataclass

import numpy as np

from counterbold.features.family import Family

MOST_REGIONS = 512
JOINED_FEATURES = 4  # of a region
PARTNERS = 32
LEAST_LEVEL = 0.25  # of the median; the nuisances may fit a unit so closely that rounding is left
LARGEST_SCORE = 2.5  # standard deviations, so that no outlier rules a product


@dataclass(frozen=True)
class Products:
    """A score of each region's most variable features, times itself and the foremost others."""

    values: np.ndarray  # (units, tested regions × (1 + partners)), with NaN in the gaps
    tested: np.ndarray  # the positions of those regions
    n_regions: int

    @classmethod
    def of(cls, residuals: np.ndarray, family: Family) -> "Products":
        """Choose the features from a family's (units, features), which are 0 in the gaps."""
        levels = _noise_levels(residuals)
        variability = np.zeros(residuals.shape[1], np.float32)
        for row, level in zip(residuals, levels, strict=True):
            variability += np.abs(row) / level
        positions = family.positions_by_region(residuals.shape[1])
        order = np.argsort(-variability[positions], 1, kind="stable")[:, :JOINED_FEATURES]
        chosen = np.take_along_axis(positions, order, 1)
        tested = np.argsort(-variability[chosen].sum(1), kind="stable")[:MOST_REGIONS]
        scores = _joint_scores(residuals[:, chosen[tested]] / levels[:, None, None])
        with_partners = scores[:, :, None] * scores[:, None, :PARTNERS]
        products = np.concatenate([np.square(scores)[:, :, None], with_partners], 2)
        return cls(products.reshape(len(residuals), -1), tested, len(positions))

    def pool(self, t: np.ndarray) -> np.ndarray:
        """Take (mean of t⁴)^¼ over each region's products: (products, n) -> (regions, n)."""
        powers = np.square(np.square(t)).reshape(len(self.tested), -1, t.shape[1])
        pooled = np.zeros((self.n_regions, t.shape[1]), np.float32)
        pooled[self.tested] = np.sqrt(np.sqrt(powers.mean(1)))
        return pooled


def _noise_levels(residuals: np.ndarray) -> np.ndarray:
    """(units,): the mean size of each unit's residuals.

    Someone who is noisier throughout must not count as differing in any one region.
    """
    levels = np.array([np.abs(row).sum() / max(1, np.count_nonzero(row)) for row in residuals])
    return levels.clip(min=LEAST_LEVEL * np.median(levels) or 1).astype(np.float32)


def _joint_scores(x: np.ndarray) -> np.ndarray:
    """Sum (units, regions, features) into a standard score for each region, or NaN beside a 0.

    Each feature is weighted by its covariance with the region's first, so their noise cancels.
    """
    weights = np.einsum("urf,ur->rf", x, x[..., 0]) / len(x)
    sums = np.einsum("urf,rf->ur", x, weights)
    scores = (sums / sums.std(0).clip(min=1e-30)).clip(-LARGEST_SCORE, LARGEST_SCORE)
    return np.where(((x != 0) | (weights == 0)).all(2), scores, np.nan)
