"""Instance normalisation, with each sample's own scale and shift and an optional ReLU, in one go.

PyTorch's is slow where channels come last in memory, which is where its convolutions are fast.
"""

from typing import Any

import torch
from torch import Tensor

EPSILON = 1e-5


def instance_norm(h: Tensor, scale: Tensor, shift: Tensor, relu: bool) -> Tensor:
    """h: (batch, channels, height, width), overwritten. scale, shift: (batch, channels)."""
    pixels = h.permute(0, 2, 3, 1).contiguous()
    return _InstanceNorm.apply(pixels, scale, shift, relu).permute(0, 3, 1, 2)


def _mean(x: Tensor) -> Tensor:
    """(batch, height, width, channels) -> (batch, channels), summing long rows first."""
    return x.flatten(2).sum(1).view_as(x[:, 0]).float().mean(1) / x.shape[1]


def _rows(values: Tensor, like: Tensor) -> Tensor:
    """(batch, channels) repeated along a row, so that few channels still fill a vector unit."""
    return values.to(like.dtype)[:, None, None].expand_as(like[:, :1]).contiguous()


class _InstanceNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, shift: Tensor, relu: bool) -> Tensor:
        # In place where possible: fresh memory costs more than the arithmetic.
        centred = x.detach().sub_(_rows(_mean(x), x))
        y = centred * centred
        precision = (_mean(y) + EPSILON).rsqrt()
        torch.addcmul(_rows(shift, x), centred, _rows(scale * precision, x), out=y)
        ctx.save_for_backward(centred, scale, precision, y.relu_() if relu else None)
        return y

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        centred, scale, precision, y = ctx.saved_tensors
        g = g.contiguous() if y is None else torch.ops.aten.threshold_backward(g.contiguous(), y, 0)
        dx = g * centred
        along, mean, gain = _mean(dx) * precision, _mean(g), scale * precision
        torch.addcmul(_rows(-gain * mean, g), g, _rows(gain, g), out=dx)
        dx.addcmul_(centred, _rows(-gain * precision * along, g))
        count = g.shape[1] * g.shape[2]
        return dx, along * count, mean * count, None
