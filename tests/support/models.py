"""Classifiers whose behaviour is known."""

import torch
from torch import nn

from counterbold.features.connectivity import connectivity, edges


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
