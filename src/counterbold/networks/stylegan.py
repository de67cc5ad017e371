"""StyleGAN2's generator along time, and encoders into its style space."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

START_FRAMES = 8  # of the learnt constant
LEAK = 0.2
LEAST_VARIANCE = 1e-4  # added before dividing by a spread


class Code(NamedTuple):
    """What an encoder tells the generator about a series."""

    w: Tensor  # (batch, styles)
    noise: Tensor | None = None  # (batch, channels, frames), each channel with an RMS of 1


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
        self,
        regions: int,
        frames: int,
        classes: int,
        width: int,
        styles: int,
        depth: int,
        noise_channels: int = 0,
    ) -> None:
        """styles: the length of w. depth: the layers of the mapping to w.

        noise_channels: of a further input at every frame, which the style scales.
        """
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
        if noise_channels:
            self.noise_layer = _ModulatedConv(noise_channels, regions, styles, 1)

    def forward(self, w: Tensor, label: Tensor, noise: Tensor | None = None) -> Tensor:
        """Return series (batch, frames, regions) of the classes `label` (batch,).

        w: (batch, styles), or one for each layer (batch, layers + 1, styles).
        noise: (batch, channels, frames), if the generator has that input.
        """
        w = (w[:, None] if w.ndim == 2 else w) + self.label(label)[:, None]
        w = w.expand(-1, len(self.layers) + 1, -1)
        h = self.constant.expand(len(w), -1, -1)
        for i, layer in enumerate(self.layers):
            if i > 0:
                h = F.interpolate(h, scale_factor=2, mode="linear")
            h = 2**0.5 * F.leaky_relu(layer(h, w[:, i]), LEAK)
        x = self.exit(h, w[:, -1], demodulate=False)[..., : self.frames].float()
        if noise is not None:
            x = x + self.noise_layer(noise, w[:, -1], demodulate=False)
        return x.mT

    def directions(self, count: int) -> Tensor:
        """Return the directions of w that change the layers' scales most: (count, styles).

        They are the leading right singular vectors of the stacked matrices A, less the exit's.
        """
        layers = (m for m in self.modules() if isinstance(m, _ModulatedConv) and m is not self.exit)
        stacked = torch.cat([layer.affine.weight for layer in layers])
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

    def forward(self, x: Tensor) -> Code:
        """Encode x (batch, frames, regions) as a style of the size that the mapping gives."""
        w = self.head(self.layers(x.mT).flatten(1)).float()
        return Code(F.layer_norm(w, w.shape[1:]))


class NoiseEncoder(nn.Module):
    """Splits a series into channels. Their amplitudes give the style, and their courses the noise.

    The noise has no amplitudes left, so the generator cannot ignore the style.
    """

    def __init__(self, regions: int, channels: int, styles: int) -> None:
        super().__init__()
        self.project = nn.Linear(regions, channels, bias=False)
        self.head = nn.Linear(channels, styles)

    def forward(self, x: Tensor) -> Code:
        """Encode x (batch, frames, regions)."""
        with torch.autocast(x.device.type, enabled=False):  # the head magnifies small differences
            courses = self.project(x).mT
            amplitudes = _amplitudes(courses)
            return Code(self.head(amplitudes), courses / amplitudes[..., None])


@torch.no_grad()
def start_linear(generator: StyleGenerator, encoder: NoiseEncoder, x: Tensor) -> None:
    """Make G(Enc(x)) the projection of x (crops, frames, regions) on its leading spatial modes.

    The style holds the principal components of the modes' amplitudes, each at unit variance. So the
    generator's first directions are the ways in which the crops' amplitudes differ most.
    """
    x = x.cpu()
    modes, _ = _principal_axes(x.flatten(0, 1), encoder.project.out_features)
    amplitudes = _amplitudes((x @ modes).mT)
    typical = amplitudes.mean(0)
    axes, spreads = _principal_axes(amplitudes / typical - 1, generator.styles)
    used = len(spreads)  # of the style's entries

    noise_layer = generator.noise_layer
    silent = (encoder.head, generator.label, generator.exit.conv, noise_layer.conv)
    for layer in silent:
        for weight in layer.parameters():
            weight.zero_()
    for module in generator.modules():
        if isinstance(module, _ModulatedConv):
            module.affine.weight.zero_()

    whitening = (axes / spreads).T
    encoder.project.weight.copy_(modes.T)
    encoder.head.weight[:used].copy_(whitening / typical)
    encoder.head.bias[:used].copy_(-whitening.sum(1))
    noise_layer.affine.weight[:, :used].copy_(axes * spreads)
    noise_layer.conv.weight[..., 0].copy_(modes * typical)


def _amplitudes(courses: Tensor) -> Tensor:
    """Return the RMS over time: (batch, channels, frames) -> (batch, channels)."""
    return (courses.square().mean(2) + LEAST_VARIANCE).sqrt()


def _principal_axes(rows: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Return the leading axes (columns, axes) of centred rows, and the spread along each."""
    variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
    spreads = (variances.clamp(min=0) + LEAST_VARIANCE).sqrt()
    return axes.flip(1)[:, :most], spreads.flip(0)[:most]


def _linear(width: int) -> nn.Linear:
    layer = nn.Linear(width, width)
    nn.init.kaiming_normal_(layer.weight, LEAK)
    return layer
