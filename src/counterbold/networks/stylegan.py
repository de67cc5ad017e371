"""StyleGAN2's generator along time, and an encoder into its style space."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

START_FRAMES = 8  # of the learnt constant
LEAK = 0.2


class _ModulatedConv(nn.Module):
    """Scales its input channels by A w + b, then rescales each output filter to unit norm."""

    def __init__(self, inputs: int, outputs: int, styles: int, size: int) -> None:
        super().__init__()
        self.affine = nn.Linear(styles, inputs)
        self.conv = nn.Conv1d(inputs, outputs, size, padding=size // 2)
        nn.init.ones_(self.affine.bias)

    def forward(self, h: Tensor, w: Tensor, demodulate: bool = True) -> Tensor:
        conv: Any = self.conv
        scale = self.affine(w)
        h = F.conv1d(h * scale[..., None], conv.weight, padding=conv.padding)
        if demodulate:
            h = h * (scale.square() @ conv.weight.square().sum(2).T + 1e-8).rsqrt()[..., None]
        return h + conv.bias[:, None]


class StyleGenerator(nn.Module):
    """Makes a series of fixed length from a style vector w and a class label."""

    def __init__(
        self, regions: int, frames: int, classes: int, width: int, styles: int, depth: int
    ) -> None:
        """styles: the length of w. depth: the layers of the mapping from noise to w."""
        super().__init__()
        self.frames, self.styles = frames, styles
        self.mapping = nn.Sequential(
            *(m for _ in range(depth) for m in (_linear(styles), nn.LeakyReLU(LEAK)))
        )[:-1]
        self.label = nn.Embedding(classes, styles)
        self.constant = nn.Parameter(torch.randn(width, START_FRAMES))
        count = 1 + math.ceil(math.log2(max(1, frames / START_FRAMES)))
        self.layers = nn.ModuleList(_ModulatedConv(width, width, styles, 3) for _ in range(count))
        self.exit = _ModulatedConv(width, regions, styles, 1)
        self.exit.conv.weight.data *= 0.1

    def forward(self, w: Tensor, label: Tensor) -> Tensor:
        """Return series (batch, frames, regions) of the classes `label` (batch,).

        w: (batch, styles), or one for each layer (batch, layers + 1, styles).
        """
        w = (w[:, None] if w.ndim == 2 else w) + self.label(label)[:, None]
        w = w.expand(-1, len(self.layers) + 1, -1)
        h = self.constant.expand(len(w), -1, -1)
        for i, layer in enumerate(self.layers):
            if i > 0:
                h = F.interpolate(h, scale_factor=2, mode="linear")
            h = 2**0.5 * F.leaky_relu(layer(h, w[:, i]), LEAK)
        return self.exit(h, w[:, -1], demodulate=False)[..., : self.frames].mT.float()

    def directions(self, count: int) -> Tensor:
        """Return the directions of w that change the layers' scales most: (count, styles).

        They are the leading right singular vectors of the inner layers' stacked matrices A.
        """
        stacked = torch.cat([layer.get_parameter("affine.weight") for layer in self.layers])
        return torch.linalg.svd(stacked.detach().cpu(), full_matrices=False).Vh[:count].to(stacked)


class StyleEncoder(nn.Module):
    """Estimates the style vector from which the generator would make a given series."""

    def __init__(self, regions: int, frames: int, width: int, styles: int) -> None:
        super().__init__()
        halvings = max(1, int(math.log2(frames / START_FRAMES)))
        convs = [nn.Conv1d(a, b, 4, 2, 1) for a, b in pairwise([regions, *[width] * halvings])]
        for conv in convs:
            nn.init.kaiming_normal_(conv.weight, LEAK)
        self.layers = nn.Sequential(*(m for conv in convs for m in (conv, nn.LeakyReLU(LEAK))))
        self.head = nn.Linear(width * (frames >> halvings), styles, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """(batch, frames, regions) -> (batch, styles), of the size that the mapping gives."""
        w = self.head(self.layers(x.mT).flatten(1)).float()
        return F.layer_norm(w, w.shape[1:])


def _linear(width: int) -> nn.Linear:
    layer = nn.Linear(width, width)
    nn.init.kaiming_normal_(layer.weight, LEAK)
    return layer
