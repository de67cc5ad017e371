"""StarGAN's generator and critic (Choi et al., 2018) on (batch, channels, height, width).

An image has one channel. A series has a channel per region and height 1, and a vector has width 1
as well. Kernels extend only along the axes that are `spatial`.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from counterbold.networks.normalisation import instance_norm

LEAK = 0.01
ABREAST = 8  # pixels


@dataclass(frozen=True)
class GanShape:
    widths: tuple[int, ...]  # of the generator, at full resolution and after each halving
    blocks: int
    critic_widths: tuple[int, ...]  # after each halving
    residual: bool  # add the output to the input
    conditional: bool  # the normalisations' scales and shifts depend on the target
    bounded: bool  # a whole output lies between 0 and 1


def convolution(
    inputs: int,
    outputs: int,
    size: int,
    spatial: tuple[bool, bool],
    kind: Any = nn.Conv2d,
    bias: bool = False,
) -> Any:
    """An odd kernel keeps the resolution; one of 4 halves it or, transposed, doubles it."""
    along = (size, 2 - size % 2, (size - 1) // 2)
    kernel, stride, padding = zip(*(along if axis else (1, 1, 0) for axis in spatial), strict=True)
    return kind(inputs, outputs, kernel, stride, padding, bias=bias)


def _abreast(x: Tensor, weight: Tensor, padding: tuple[int, int]) -> Tensor:
    """conv2d. Few output channels would leave a vector unit idle, so neighbouring pixels are made
    as further channels, which leaves them in place when channels come last in memory."""
    count = ABREAST if len(weight) == 1 else 4 if len(weight) <= 8 else 1
    if count == 1 or x.shape[3] % count:
        return F.conv2d(x, weight, padding=padding)
    shifted = torch.cat([F.pad(weight, (i, count - 1 - i)) for i in range(count)])
    out = F.conv2d(x, shifted, None, (1, count), padding).permute(0, 2, 3, 1)
    return out.reshape(len(x), x.shape[2], x.shape[3], len(weight)).permute(0, 3, 1, 2)


class Layer(nn.Module):
    """A convolution and instance normalisation; over the channels where there is one position."""

    def __init__(self, conv: Any, variants: int) -> None:
        super().__init__()
        self.conv = conv
        self.scale = nn.Parameter(torch.ones(variants, conv.out_channels))
        self.shift = nn.Parameter(torch.zeros(variants, conv.out_channels))

    def forward(self, h: Tensor, target: Tensor, relu: bool = True) -> Tensor:
        return self.normalise(self.conv(h), target, relu)

    def normalise(self, h: Tensor, target: Tensor, relu: bool = True) -> Tensor:
        scale, shift = self.scale[target % len(self.scale)], self.shift[target % len(self.shift)]
        if h.shape[2:] != (1, 1):
            return instance_norm(h, scale, shift, relu)
        h = F.group_norm(h, 1) * scale[..., None, None] + shift[..., None, None]
        return h.relu() if relu else h


class Generator(nn.Module):
    def __init__(
        self, channels: int, classes: int, spatial: tuple[bool, bool], shape: GanShape
    ) -> None:
        super().__init__()
        self.shape, self.classes, self.spatial = shape, classes, spatial
        first, deepest, variants = (
            shape.widths[0],
            shape.widths[-1],
            classes if shape.conditional else 1,
        )

        def layer(inputs: int, outputs: int, size: int, kind: Any = nn.Conv2d) -> Layer:
            return Layer(convolution(inputs, outputs, size, spatial, kind), variants)

        self.entry = layer(channels + classes, first, 7)
        self.down = nn.ModuleList(layer(a, b, 4) for a, b in pairwise(shape.widths))
        self.inner = nn.ModuleList(layer(deepest, deepest, 3) for _ in range(2 * shape.blocks))
        self.up = nn.ModuleList(
            layer(a, b, 4, nn.ConvTranspose2d) for a, b in pairwise(shape.widths[::-1])
        )
        self.exit = convolution(first, channels, 7, spatial)
        if shape.residual:
            nn.init.zeros_(self.exit.weight)

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        (height, width), multiple = x.shape[2:], 2 ** len(self.down)
        sizes = zip((height, width), self.spatial, strict=True)
        down, right = (max(-n % multiple, 2 * multiple - n) * axis for n, axis in sizes)
        top, left = down // 2, right // 2
        h = self._enter(F.pad(x, (left, right - left, top, down - top)), target)
        for layer in self.down:
            h = layer(h, target)
        for i in range(0, len(self.inner), 2):
            h = h + self.inner[i + 1](self.inner[i](h, target), target, relu=False)
        for layer in self.up:
            h = layer(h, target)
        out = _abreast(h, self.exit.weight, self.exit.padding)[
            ..., top : top + height, left : left + width
        ].to(x)
        if self.shape.residual:
            return x + out
        return (out.tanh() + 1) / 2 if self.shape.bounded else out

    def _enter(self, x: Tensor, target: Tensor) -> Tensor:
        """The first layer on x and the target's one-hot planes, which are never built.

        A constant plane's response depends only on which of the kernel's taps lie inside.
        """
        conv: Any = self.entry.conv
        own, planes = conv.weight.split([x.shape[1], self.classes], 1)
        rows, columns = (
            F.pad(x.new_ones(n), (k // 2, k // 2)).unfold(0, k, 1)
            for n, k in zip(x.shape[2:], conv.kernel_size, strict=True)
        )
        along_rows = torch.einsum("obij,wj->biwo", planes[:, target], columns)
        response = (rows @ along_rows.flatten(2)).unflatten(2, along_rows.shape[2:])
        h = _abreast(x, own, conv.padding)
        return self.entry.normalise(h.add_(response.permute(0, 3, 1, 2)), target)


class Critic(nn.Module):
    """D_s, a score for each patch, and D_c, the class logits."""

    def __init__(
        self,
        channels: int,
        classes: int,
        spatial: tuple[bool, bool],
        shape: GanShape,
        size: tuple[int, int] | None,
    ) -> None:
        """size: of the input. Without one, the class head averages over positions."""
        super().__init__()
        widths = (channels, *shape.critic_widths)
        self.layers = nn.ModuleList(
            convolution(a, b, 4, spatial, bias=True) for a, b in pairwise(widths)
        )
        self.score = convolution(widths[-1], 1, 3, spatial)
        self.pooled = size is None
        positions = math.prod(max(1, n >> len(self.layers)) for n in size or ())
        self.classify = nn.Linear(widths[-1] * positions, classes, bias=False)

    def activations(self, x: Tensor) -> list[Tensor]:
        found = [x]
        for layer in self.layers:
            found.append(F.leaky_relu_(layer(found[-1]), LEAK))
        return found

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        h = self.activations(x)[-1]
        logits = self.classify(h.mean((2, 3)) if self.pooled else h.flatten(1))
        return self.score(h).float(), logits.float()

    def slope(self, x: Tensor) -> Tensor:
        """∇ₓ Σ D_s(x), differentiable in the weights.

        The critic is piecewise linear, so this is its transpose with the activations' signs held.
        That needs one backward pass, where differentiating autograd's gradient needs a slow second.
        """
        with torch.no_grad():
            found = self.activations(x)
        g = _transposed(self.score, torch.ones_like(found[-1][:, :1]), found[-1])
        for layer, (before, after) in zip(
            self.layers[::-1], list(pairwise(found))[::-1], strict=True
        ):
            g = _transposed(layer, torch.ops.aten.leaky_relu_backward(g, after, LEAK, True), before)
        return g.float()


def _transposed(conv: Any, g: Tensor, like: Tensor) -> Tensor:
    lost = [n % stride for n, stride in zip(like.shape[2:], conv.stride, strict=True)]
    return F.conv_transpose2d(g, conv.weight, None, conv.stride, conv.padding, lost)
