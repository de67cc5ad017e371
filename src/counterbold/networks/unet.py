"""A U-Net denoiser along time, with regions as channels."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from counterbold.networks.bolt import BoltShape, sinusoids
from counterbold.networks.spectrum import SpectrumNetwork

LEVELS = 2  # of halving


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv1d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, h: Tensor, modulation: Tensor) -> Tensor:
        """h: (batch, width, frames). modulation: (batch or 1, 3, width): shift, scale and gate."""
        shift, scale, gate = modulation[..., None].unbind(1)
        inner = self.first(F.silu(F.group_norm(h, 8)))
        inner = self.second(F.silu(torch.addcmul(shift, F.group_norm(inner, 8), 1 + scale)))
        return torch.addcmul(h, gate, inner)


class UnetDenoiser(nn.Module):
    """A U-Net with the interface of `BoltDenoiser`. It also starts as the zero function."""

    def __init__(self, regions: int, shape: BoltShape, with_spectrum: bool = False) -> None:
        """Of `shape`, only the width is used."""
        super().__init__()
        self.shape = shape
        width = shape.width
        self.embed = nn.Linear(regions, width)
        self.head = nn.Linear(width, regions)
        self.layers = nn.ModuleList(_Block(width) for _ in range(2 * LEVELS + 1))
        self.down = nn.ModuleList(nn.Conv1d(width, width, 3, 2, 1) for _ in range(LEVELS))
        self.up = nn.ModuleList(nn.Conv1d(width, width, 1) for _ in range(LEVELS))
        outputs = 3 * width * len(self.layers)
        self.time = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, outputs))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.spectrum = SpectrumNetwork() if with_spectrum else None  # for a Gaussian start

    def modulations(self, t: Tensor) -> Tensor:
        """Compute the blocks' shifts, scales and gates: (batch,) -> (layers, batch, 3, width)."""
        modulations = self.time(sinusoids(t, self.shape.width))
        return modulations.view(len(t), len(self.layers), 3, -1).transpose(0, 1).float()

    def cached_for(self, x: Tensor) -> None:
        """Return None: unlike BolT's, this `forward` reads only its weights and arguments."""

    def forward(self, x: Tensor, modulations: Tensor) -> Tensor:
        """(batch, frames, regions) -> the same shape."""
        h = self.embed(x).mT.contiguous()
        skips = []
        for level, down in enumerate(self.down):
            skips.append(self.layers[level](h, modulations[level]))
            h = down(skips[-1])
        h = self.layers[LEVELS](h, modulations[LEVELS])
        for level, up in enumerate(self.up, LEVELS + 1):
            skip = skips.pop()
            h = skip + up(h).repeat_interleave(2, 2)[..., : skip.shape[2]]
            h = self.layers[level](h, modulations[level])
        return self.head(h.mT)
