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
from counterbold.runtime.fallback import with_fallback

LEAK = 0.01


@dataclass(frozen=True)
class GanShape:
    """The sizes and the variant of a generator and its critic."""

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
    """Make a 2D convolution whose kernel extends only along the `spatial` axes.

    An odd `size` keeps the resolution. A size of 4 halves it or, transposed, doubles it.
    """
    along = (size, 2 - size % 2, (size - 1) // 2)
    kernel, stride, padding = zip(*(along if axis else (1, 1, 0) for axis in spatial), strict=True)
    return kind(inputs, outputs, kernel, stride, padding, bias=bias)


def _narrow_conv2d(x: Tensor, weight: Tensor, padding: tuple[int, int]) -> Tensor:
    """Compute `F.conv2d`, faster when there are few output channels.

    Those would leave a vector unit idle, so `count` neighbouring pixels are computed as further
    channels. With channels last in memory, they then already lie in the right order.
    """
    count = 1
    if len(weight) == 1:
        count = 8
    elif len(weight) <= 8:
        count = 4
    if count == 1 or x.shape[3] % count:
        return F.conv2d(x, weight, padding=padding)
    shifted = torch.cat([F.pad(weight, (i, count - 1 - i)) for i in range(count)])
    out = F.conv2d(x, shifted, None, (1, count), padding).permute(0, 2, 3, 1)
    return out.reshape(len(x), x.shape[2], x.shape[3], len(weight)).permute(0, 3, 1, 2)


class _Layer(nn.Module):
    """A convolution and instance normalisation, with `variants` sets of scales and shifts."""

    def __init__(self, conv: Any, variants: int) -> None:
        super().__init__()
        self.conv = conv
        self.scale = nn.Parameter(torch.ones(variants, conv.out_channels))
        self.shift = nn.Parameter(torch.zeros(variants, conv.out_channels))

    def forward(self, h: Tensor, target: Tensor, relu: bool = True) -> Tensor:
        return self.normalise(self.conv(h), target, relu)

    def normalise(self, h: Tensor, target: Tensor, relu: bool = True) -> Tensor:
        variant = target % len(self.scale)
        scale, shift = self.scale[variant], self.shift[variant]
        if h.shape[2:] != (1, 1):
            return instance_norm(h, scale, shift, relu)
        # A vector has one position, so it is normalised over its channels.
        h = F.group_norm(h, 1) * scale[..., None, None] + shift[..., None, None]
        return h.relu() if relu else h


class Generator(nn.Module):
    """An encoder, residual blocks and a decoder that turn an input into one of a target class."""

    def __init__(
        self, channels: int, classes: int, spatial: tuple[bool, bool], shape: GanShape
    ) -> None:
        super().__init__()
        self.shape, self.classes, self.spatial = shape, classes, spatial
        first, deepest = shape.widths[0], shape.widths[-1]
        variants = classes if shape.conditional else 1

        def layer(inputs: int, outputs: int, size: int, kind: Any = nn.Conv2d) -> _Layer:
            return _Layer(convolution(inputs, outputs, size, spatial, kind), variants)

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
        """x: (batch, channels, height, width). target: (batch,). The result is like x."""
        height, width = x.shape[2:]
        down = self._padding(height) if self.spatial[0] else 0
        right = self._padding(width) if self.spatial[1] else 0
        top, left = down // 2, right // 2
        h = self._enter(F.pad(x, (left, right - left, top, down - top)), target)
        for layer in self.down:
            h = layer(h, target)
        for i in range(0, len(self.inner), 2):
            h = h + self.inner[i + 1](self.inner[i](h, target), target, relu=False)
        for layer in self.up:
            h = layer(h, target)
        padded = _narrow_conv2d(h, self.exit.weight, self.exit.padding)
        out = padded[..., top : top + height, left : left + width].to(x)
        if self.shape.residual:
            return x + out
        return (out.tanh() + 1) / 2 if self.shape.bounded else out

    def _padding(self, size: int) -> int:
        """Return what an axis lacks to be halved evenly each time and keep two positions."""
        multiple = 2 ** len(self.down)
        return max(-size % multiple, 2 * multiple - size)

    def _enter(self, x: Tensor, target: Tensor) -> Tensor:
        """The first layer on x and the target's one-hot planes, which are never built.

        A constant plane's response depends only on which of the kernel's taps lie inside.
        """
        conv: Any = self.entry.conv
        input_weight, plane_weight = conv.weight.split([x.shape[1], self.classes], 1)
        rows, columns = (
            F.pad(x.new_ones(n), (k // 2, k // 2)).unfold(0, k, 1)
            for n, k in zip(x.shape[2:], conv.kernel_size, strict=True)
        )
        along_rows = torch.einsum("obij,wj->biwo", plane_weight[:, target], columns)
        response = (rows @ along_rows.flatten(2)).unflatten(2, along_rows.shape[2:])
        h = _narrow_conv2d(x, input_weight, conv.padding)
        return self.entry.normalise(h.add_(response.permute(0, 3, 1, 2)), target)


class Critic(nn.Module):
    """A PatchGAN critic with two heads: D_s scores each patch, and D_c gives class logits."""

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
        """Return x (batch, channels, height, width), followed by each layer's output."""
        activations = [x]
        for layer in self.layers:
            activations.append(F.leaky_relu_(layer(activations[-1]), LEAK))
        return activations

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the patches' scores (batch, 1, rows, columns) and logits (batch, classes)."""
        h = self.activations(x)[-1]
        logits = self.classify(h.mean((2, 3)) if self.pooled else h.flatten(1))
        return self.score(h).float(), logits.float()

    def slope(self, x: Tensor) -> Tensor:
        """Return ∇ₓ Σ D_s(x), shaped like x and differentiable in the weights.

        The critic is piecewise linear, so this is its transpose with the activations' signs held.
        That needs one backward pass, where differentiating autograd's gradient needs a slow second.
        """
        with torch.no_grad():
            activations = self.activations(x)
        g = _transposed(self.score, torch.ones_like(activations[-1][:, :1]), activations[-1])
        for i, layer in reversed(list(enumerate(self.layers))):
            g = _transposed(layer, _leaky_relu_backward(g, activations[i + 1]), activations[i])
        return g.float()


def _leaky_relu_backward(g: Tensor, output: Tensor) -> Tensor:
    return with_fallback(
        lambda: torch.ops.aten.leaky_relu_backward(g, output, LEAK, True),
        lambda: torch.where(output > 0, g, LEAK * g),
    )


def _transposed(conv: Any, g: Tensor, like: Tensor) -> Tensor:
    """Carry the gradient g back through a convolution whose input was shaped as `like`."""
    output_padding = [n % stride for n, stride in zip(like.shape[2:], conv.stride, strict=True)]
    return F.conv_transpose2d(g, conv.weight, None, conv.stride, conv.padding, output_padding)
