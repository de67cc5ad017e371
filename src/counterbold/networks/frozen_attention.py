"""Attention over tiles in bfloat16 on a CPU, for a network whose weights are frozen.

There, torch's fused kernel is slower than in float32, since it multiplies one small head at a
time. Here a group of tiles takes two batched products and one exponential, and stays in the cache.
In float32 this gains nothing.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

LOG2_E = 1 / math.log(2)  # torch's exp2 is quicker than its exp
GROUP_SCORES = 1 << 20
SAFE_TOTAL = 2.0**40  # within this factor of 1, a softmax's denominator loses nothing to range


class Tiles(NamedTuple):
    """Tiles of one shape: their bias, the rows that they read and the rows that they add to."""

    bias: Tensor  # (heads, queries, keys), times LOG2_E
    q: Tensor  # (tiles, queries)
    k: Tensor  # (tiles, keys)
    v: Tensor  # (tiles, keys)
    outputs: Tensor  # (tiles, queries)
    weights: Tensor  # (tiles, queries): each query's share of its output

    def in_groups(self) -> Iterator["Tiles"]:
        """Split the tiles into groups of about `GROUP_SCORES` scores."""
        bias, *by_tile = self
        size = max(1, GROUP_SCORES // bias.numel())
        for group in zip(*(part.split(size) for part in by_tile), strict=True):
            yield Tiles(bias, *group)


def _gather(source: Tensor, rows: Tensor) -> Tensor:
    """source: (n, heads, size). rows: (tiles, length). Returns (tiles × heads, length, size)."""
    _, heads, size = source.shape
    rows_by_head = torch.arange(heads)[:, None].add(rows[:, None], alpha=heads)
    gathered = source.view(-1, size).index_select(0, rows_by_head.flatten())
    return gathered.view(-1, rows.shape[1], size)


def _scatter_add(total: Tensor, rows: Tensor, values: Tensor) -> None:
    """Add values to the rows of `total` that `_gather` would read them from."""
    by_row = values.to(total.dtype).unflatten(0, (len(rows), -1)).transpose(1, 2)
    total.flatten(1).index_add_(0, rows.flatten(), by_row.reshape(rows.numel(), -1))


def _exponentials(q: Tensor, k: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Return the softmax's numerators (n, queries, keys) and denominators (n, queries, 1).

    Subtracting each query's largest score changes no ratio. It would double the time, so it is
    done only if the exponentials leave their range without it.
    """

    def scores() -> Tensor:
        repeated_bias = bias.repeat(len(q) // len(bias), 1, 1)
        return repeated_bias.baddbmm_(q, k.mT, alpha=LOG2_E / math.sqrt(q.shape[-1]))

    numerators = scores().exp2_()
    totals = numerators.sum(-1, keepdim=True).float()
    smallest, largest = totals.aminmax()
    if smallest > 1 / SAFE_TOTAL and largest < SAFE_TOTAL:
        return numerators, totals
    shifted = scores()
    numerators = shifted.sub_(shifted.amax(-1, keepdim=True)).exp2_()
    return numerators, numerators.sum(-1, keepdim=True).float()


def _factors(group: Tiles, totals: Tensor) -> Tensor:
    """Return what turns each query's sum of values into its share of the output."""
    return group.weights.repeat_interleave(len(group.bias), 0)[..., None] / totals


class _FrozenAttention(torch.autograd.Function):
    """The backward pass computes the scores again, which is quicker than storing them."""

    @staticmethod
    def forward(context: Any, projected: Tensor, groups: list[Tiles], n_outputs: int) -> Tensor:
        mean = projected.new_zeros(n_outputs, *projected.shape[1:])
        shares = []
        for group in groups:
            q, k, v = (_gather(projected, rows) for rows in (group.q, group.k, group.v))
            numerators, totals = _exponentials(q, k, group.bias)
            share = (numerators @ v).float().mul_(_factors(group, totals))
            _scatter_add(mean, group.outputs, share)
            if context.needs_input_grad[0]:
                shares.append(share)
        context.groups = groups
        context.save_for_backward(projected, *shares)
        return mean

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, d_mean: Tensor) -> tuple[Tensor, None, None]:
        projected, *shares = context.saved_tensors
        d_mean = d_mean.contiguous()
        d_projected = torch.zeros_like(projected)
        scale = 1 / math.sqrt(projected.shape[-1])
        for group, share in zip(context.groups, shares, strict=True):
            q, k, v = (_gather(projected, rows) for rows in (group.q, group.k, group.v))
            numerators, totals = _exponentials(q, k, group.bias)
            # With p the softmax and g the output's gradient, a score's is p (g·v − g·output).
            g = _gather(d_mean, group.outputs).float()
            along_output = (g * share).sum(-1, keepdim=True).div_(totals).to(v.dtype)
            g = g.mul_(_factors(group, totals)).to(v.dtype)
            d_scores = torch.baddbmm(along_output, g, v.mT, beta=-scale, alpha=scale)
            d_scores.mul_(numerators)
            _scatter_add(d_projected, group.q, d_scores @ k)
            _scatter_add(d_projected, group.k, d_scores.mT @ q)
            _scatter_add(d_projected, group.v, numerators.mT @ g)
        return d_projected, None, None


def frozen_attention(projected: Tensor, tiles: list[Tiles], n_outputs: int) -> Tensor:
    """Attend within each tile, and average each token's outputs. The biases get no gradient.

    projected: (rows, heads, size), all queries, keys and values. Returns (n_outputs, heads, size).
    """
    groups = [group for alike in tiles for group in alike.in_groups()]
    return _FrozenAttention.apply(projected, groups, n_outputs)
