"""Classifiers whose behaviour is known."""

import numpy as np
import pytest
import torch
from torch import nn

from counterbold.features.connectivity import connectivity, edges

# Training magnifies rounding, so another torch gives another network, which may just fall short.
depends_on_rounding = pytest.mark.xfail(
    not torch.__version__.startswith("2.13."), reason="not the pinned torch", raises=AssertionError
)
NEEDS_TRUST = torch.__version__ < "2.10"  # to load weights that `torch.save` wrote


class Coupling(nn.Module):
    """The second class if the mean correlation among `regions` exceeds `threshold`."""

    def __init__(self, regions, threshold=0.38, gain=20.0):
        super().__init__()
        self.regions, self.threshold = list(regions), threshold
        self.gain = nn.Parameter(torch.tensor(gain))

    def forward(self, x):
        coupling = edges(connectivity(x[..., self.regions])).mean(1)
        margin = self.gain * (coupling - self.threshold)
        return torch.stack([-margin / 2, margin / 2], 1)


class Counted:
    """A NumPy function of a batch that counts the scans which it is given."""

    def __init__(self, function):
        self.function = function
        self.calls = 0

    def __call__(self, x):
        self.calls += len(x)
        return self.function(np.asarray(x, float))


def fewest_flips(edges, weights, bias):
    """Count the flips that change a linear rule's decision, taking the best first."""
    score = bias + edges @ weights
    gains = np.sort((2 * edges - 1) * weights * np.sign(score))[::-1].clip(0)
    return np.searchsorted(gains.cumsum(), abs(score)) + 1
