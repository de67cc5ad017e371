"""Where classes differ in how features vary over people, alone or together, and not in their means.

If a set of regions leads in some cases and trails in others, the square of a lag tells the classes
apart. If cases have exactly one of two couplings, the product of two connections does. There are
too many products to test, but a feature that divides people so varies more than the others. Which
features vary most can be seen without the labels, so choosing them leaves the test exact.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from counterbold.features.family import Family

MOST_REGIONS = 512
PARTNERS = 32


@dataclass(frozen=True)
class Products:
    """Each region's most variable feature, times itself and the most variable ones of all."""

    values: np.ndarray  # (units, tested regions × factors), with NaN in the gaps
    tested: np.ndarray  # the positions of those regions
    n_regions: int

    @classmethod
    def of(cls, residuals: np.ndarray, family: Family) -> "Products":
        """Choose the features from a family's (units, features), which are 0 in the gaps."""
        variability = np.zeros(residuals.shape[1], np.float32)
        noise_levels = np.empty((len(residuals), 1), np.float32)
        # Someone who is noisier throughout must not count as differing in any one region.
        for row, sizes in enumerate(map(np.abs, residuals)):
            noise_levels[row] = sizes.sum() / max(1, np.count_nonzero(sizes)) or 1
            variability += sizes / noise_levels[row]
        choices = family.largest_by_region(variability)
        tested = np.argsort(-variability[choices], kind="stable")[:MOST_REGIONS]
        ranks = _centred_ranks(residuals[:, choices[tested]] / noise_levels)
        # Two regions may have chosen the connection between them.
        distinct = np.sort(np.unique(choices[tested], return_index=True)[1])
        with_partners = ranks[:, :, None] * ranks[:, None, distinct[:PARTNERS]]
        products = np.concatenate([np.square(ranks)[:, :, None], with_partners], 2)
        return cls(products.reshape(len(residuals), -1), tested, len(choices))

    def pool(self, t: np.ndarray) -> np.ndarray:
        """Take (mean of t⁴)^¼ over each region's products: (products, n) -> (regions, n)."""
        powers = np.square(np.square(t)).reshape(len(self.tested), -1, t.shape[1])
        pooled = np.zeros((self.n_regions, t.shape[1]), np.float32)
        pooled[self.tested] = np.sqrt(np.sqrt(powers.mean(1)))
        return pooled


def _centred_ranks(x: np.ndarray) -> np.ndarray:
    """Rank each column from −½ to ½, so that no outlier rules a product. A 0 becomes NaN."""
    ranks = pd.DataFrame(np.where(x == 0, np.nan, x)).rank(pct=True)
    return (ranks - ranks.mean()).to_numpy(np.float32)
