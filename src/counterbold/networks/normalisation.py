"""Instance normalisation, with each sample's own scale and shift and an optional ReLU, in one go.

PyTorch's is slow where channels come last in memory, which is where its convolutions are fast.
"""

from typing import Any

import torch
from torch import Tensor

from counterbold.runtime.fallback import with_fallback

EPSILON = 1e-5


def instance_norm(h: Tensor, scale: Tensor, shift: Tensor, relu: bool) -> Tensor:
    """Normalise each channel of each sample, then scale and shift it. This may overwrite h.

    h: (batch, channels, height, width). scale, shift: (batch, channels).
    """
    pixels = h.permute(0, 2, 3, 1).contiguous()
    return _InstanceNorm.apply(pixels, scale, shift, relu).permute(0, 3, 1, 2)


def _mean(x: Tensor) -> Tensor:
    """(batch, height, width, channels) -> (batch, channels), summing long rows first."""
    return x.flatten(2).sum(1).view_as(x[:, 0]).float().mean(1) / x.shape[1]


def _rows(values: Tensor, like: Tensor) -> Tensor:
    """(batch, channels) repeated along a row, so that few channels still fill a vector unit."""
    return values.to(like.dtype)[:, None, None].expand_as(like[:, :1]).contiguous()


def _relu_backward(g: Tensor, output: Tensor) -> Tensor:
    return with_fallback(
        lambda: torch.ops.aten.threshold_backward(g, output, 0),
        lambda: torch.where(output > 0, g, 0),
    )


class _InstanceNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, shift: Tensor, relu: bool) -> Tensor:
        # In place where possible: fresh memory costs more than the arithmetic.
        centred = x.detach().sub_(_rows(_mean(x), x))
        y = centred * centred
        inverse_std = (_mean(y) + EPSILON).rsqrt()
        torch.addcmul(_rows(shift, x), centred, _rows(scale * inverse_std, x), out=y)
        ctx.save_for_backward(centred, scale, inverse_std, y.relu_() if relu else None)
        return y

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        centred, scale, inverse_std, y = ctx.saved_tensors
        g = g.contiguous()
        if y is not None:  # saved only with a ReLU
            g = _relu_backward(g, y)
        dx = g * centred
        mean_g_normed = _mean(dx) * inverse_std  # the mean of g times the normalised input
        mean_g = _mean(g)
        gain = scale * inverse_std
        torch.addcmul(_rows(-gain * mean_g, g), g, _rows(gain, g), out=dx)
        dx.addcmul_(centred, _rows(-gain * inverse_std * mean_g_normed, g))
        count = g.shape[1] * g.shape[2]
        return dx, mean_g_normed * count, mean_g * count, None
