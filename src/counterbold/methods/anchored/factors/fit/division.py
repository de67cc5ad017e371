"""How clearly a factor's values divide the training scans."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

FAR = 2.5  # standard deviations from another class's median
VERY_FAR = 4.0
FEWEST_MARKED = 6  # scans
LEAST_FAR_SHARE = 0.15  # of a class's scans; fewer will do if they are very far
LEAST_BIMODALITY = 0.74  # two halves of a normal distribution explain 0.64 of its variance
MINORITY = 0.7  # of a class


@dataclass(frozen=True)
class Division:
    """The scans of one class that lie far from another class, in one factor."""

    is_clear: bool  # the values fall into two groups, or set part of a class apart
    is_marked: Tensor  # (scans,)
    marks_a_minority: bool  # of that class
    separation: float  # in standard deviations: of the marked scans, or between the two groups
    correlation: float  # the largest, of the values with being in a class

    @classmethod
    def of(cls, values: Tensor, classes: Tensor) -> "Division":
        """Compare each class with each other. values, classes: (scans,)."""
        members = F.one_hot(classes.unique(return_inverse=True)[1]).float()
        sizes = members.sum(0)
        distances = torch.stack([_distances(values, values[column > 0]) for column in members.T])
        far, very_far = (_excess(distances > limit, members) for limit in (FAR, VERY_FAR))
        reference, marked_class = divmod(int(far.argmax()), len(sizes))
        is_marked = (distances[reference] > FAR) & (members[:, marked_class] > 0)
        two_groups = bimodality(values)
        is_clear = (
            far.max() > LEAST_FAR_SHARE + 4 / len(values)
            or (very_far * sizes).max() >= FEWEST_MARKED + len(values) / 200
            or two_groups > LEAST_BIMODALITY + len(values) ** -0.75
        )
        correlations = F.cosine_similarity(
            members - members.mean(0), (values - values.mean())[:, None], 0
        )
        return cls(
            bool(is_clear),
            is_marked,
            bool(is_marked.sum() < MINORITY * sizes[marked_class]),
            max(
                float(distances[reference, is_marked].median().nan_to_num()),
                2 * (two_groups / (1.001 - two_groups)) ** 0.5,
            ),
            float(correlations.abs().max()),
        )


def _distances(values: Tensor, reference: Tensor) -> Tensor:
    """Count standard deviations from the reference's median, both robust to a few outliers."""
    centre = reference.median()
    spread = 1.48 * (reference - centre).abs().median()
    return (values - centre).abs() / spread.maximum(0.05 * values.std()).clamp(min=1e-12)


def _excess(is_far: Tensor, members: Tensor) -> Tensor:
    """(reference classes, classes): the share that is far, beyond twice the reference's own."""
    shares = is_far.float() @ members / members.sum(0)
    return shares - 2 * shares.diagonal()[:, None]


def bimodality(values: Tensor) -> float:
    """Find the share of the variance that the best cut into two groups explains."""
    ordered = (values - values.mean()).sort().values
    below = torch.arange(1, len(values))
    between = ordered.cumsum(0)[:-1].square() * len(values) / (below * (len(values) - below))
    return float((between.max() / ordered.square().sum().clamp(min=1e-30)).clamp(max=1))
