"""BolT (Bedel et al. 2023) as a classifier and, with time conditioning, as DreaMR's denoiser."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from counterbold.networks.attention import FusedWindowAttention, Tiling, Windows, tiling
from counterbold.networks.spectrum import SpectrumNetwork
from counterbold.runtime.reduced import QuickLinear
from counterbold.runtime.sharding import Dropout


@dataclass(frozen=True)
class BoltShape:
    """The sizes of a BolT network. `window` and `stride` are in frames."""

    width: int
    heads: int
    head_size: int
    window: int
    stride: int
    keys: tuple[int, ...]  # frames that a window sees, by layer
    dropout: float = 0.0

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> "BoltShape":
        """Rebuild a shape from stored JSON, in which `keys` has become a list."""
        return replace(cls(**settings), keys=tuple(settings["keys"]))

    @property
    def layers(self) -> list[Windows]:
        """Each layer's attention windows."""
        return [Windows(self.window, self.stride, keys) for keys in self.keys]


def _append_cls(frames: Tensor, cls: Tensor, shape: BoltShape) -> Tensor:
    """Append one CLS token per window to (batch, frames, width)."""
    windows = shape.layers[0].count(frames.shape[1])
    return torch.cat([frames, cls.expand(len(frames), windows, -1)], 1)


class _Branches(nn.Module):
    """The two residual branches of a layer: attention, and an MLP of ratio 1."""

    def __init__(self, shape: BoltShape, windows: Windows) -> None:
        super().__init__()
        self.attention = FusedWindowAttention(shape.width, shape.heads, shape.head_size, windows)
        self.mlp = nn.Sequential(
            QuickLinear(shape.width, shape.width), nn.GELU(), QuickLinear(shape.width, shape.width)
        )


class _ClassifierLayer(_Branches):
    def __init__(self, shape: BoltShape, windows: Windows) -> None:
        super().__init__(shape, windows)
        self.attention_norm = nn.LayerNorm(shape.width)
        self.mlp_norm = nn.LayerNorm(shape.width)
        self.dropout = Dropout(shape.dropout)

    def forward(self, x: Tensor, frames: int, cls_only: bool) -> Tensor:
        attended = self.attention(self.attention_norm(x), frames, cls_only)
        x = (x[:, frames:] if cls_only else x) + self.dropout(attended)
        return x + self.dropout(self.mlp(self.mlp_norm(x)))


class BoltClassifier(nn.Module):
    """A windowed transformer that classifies a series by the mean of its windows' CLS tokens."""

    def __init__(self, regions: int, classes: int, shape: BoltShape) -> None:
        super().__init__()
        self.shape = shape
        self.embed = nn.Identity() if regions == shape.width else nn.Linear(regions, shape.width)
        self.cls = nn.Parameter(0.02 * torch.randn(shape.width))
        self.layers = nn.ModuleList(_ClassifierLayer(shape, windows) for windows in shape.layers)
        self.head = nn.Linear(shape.width, classes)

    def cls_tokens(self, x: Tensor) -> Tensor:
        """(batch, frames, regions) -> (batch, windows, width). The last layer skips the frames."""
        tokens = _append_cls(self.embed(x), self.cls, self.shape)
        for layer in self.layers:
            tokens = layer(tokens, x.shape[1], cls_only=layer is self.layers[-1])
        return tokens

    def forward(self, x: Tensor) -> Tensor:
        """(batch, frames, regions) -> logits (batch, classes)."""
        return self.head(self.cls_tokens(x).mean(1))


def sinusoids(t: Tensor, width: int) -> Tensor:
    """Embed diffusion times as sines and cosines: (batch,) -> (batch, width)."""
    half = width // 2
    angles = t[:, None] * torch.exp(-math.log(1e4) * torch.arange(half, device=t.device) / half)
    return torch.cat([angles.sin(), angles.cos()], 1)


def _modulated_norm(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """Apply LayerNorm(x) * (1 + scale) + shift.

    x: (batch, tokens, width). shift, scale: (batch or 1, 1, width).
    """
    if (
        len(shift) == 1
    ):  # one time for the batch: LayerNorm's windows affine step does it in one pass
        return F.layer_norm(x, x.shape[-1:], 1 + scale.flatten(), shift.flatten())
    return torch.addcmul(shift, F.layer_norm(x, x.shape[-1:]), 1 + scale)


class _DenoiserLayer(_Branches):
    def forward(self, x: Tensor, frames: int, modulation: Tensor) -> Tensor:
        """modulation: (batch or 1, 6, width), the shift, scale and gate of each branch."""
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = modulation.split(1, 1)
        x = torch.addcmul(x, gate, self.attention(_modulated_norm(x, shift, scale), frames))
        return torch.addcmul(x, mlp_gate, self.mlp(_modulated_norm(x, mlp_shift, mlp_scale)))


class BoltDenoiser(nn.Module):
    """BolT conditioned on the diffusion time.

    It starts as the zero function, so that it can learn what another denoiser leaves.
    """

    def __init__(self, regions: int, shape: BoltShape, with_spectrum: bool = False) -> None:
        super().__init__()
        self.shape = shape
        width = shape.width
        self.embed = nn.Linear(regions, width)
        self.cls = nn.Parameter(0.02 * torch.randn(width))
        self.layers = nn.ModuleList(_DenoiserLayer(shape, windows) for windows in shape.layers)
        self.time = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 6 * width))
            for _ in shape.layers
        )
        self.head = nn.Linear(width, regions)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.spectrum = SpectrumNetwork() if with_spectrum else None  # for a Gaussian start

    def modulations(self, t: Tensor) -> Tensor:
        """Compute the layers' shifts, scales and gates: (batch,) -> (layers, batch, 6, width)."""
        embedding = sinusoids(t, self.shape.width)
        return torch.stack([mlp(embedding) for mlp in self.time]).unflatten(-1, (6, -1)).float()

    def cached_for(self, x: Tensor) -> list[Tiling]:
        """Return the cached indices that `forward` reads for x. A CUDA graph keeps them alive."""
        return [
            tiling(windows, len(x), x.shape[1], False, x.device) for windows in self.shape.layers
        ]

    def forward(self, x: Tensor, modulations: Tensor) -> Tensor:
        """(batch, frames, regions) -> the same shape."""
        frames = x.shape[1]
        tokens = _append_cls(self.embed(x), self.cls, self.shape)
        for layer, modulation in zip(self.layers, modulations, strict=True):
            tokens = layer(tokens, frames, modulation)
        return self.head(tokens[:, :frames].contiguous())
