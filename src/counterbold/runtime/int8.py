"""Frozen linear layers in 8-bit integers: twice float32's rate on x86 CPUs without bfloat16."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)
WEIGHT_RANGE = 63  # AVX2 sums pairs of products in 16 bits, which larger weights could overflow


class Int8Linear(nn.Module):
    """One scale per output and one per token, so a token's result is independent of its batch."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach()
        self.scale = _largest(weight).flatten() / WEIGHT_RANGE
        self.zero = torch.zeros(len(weight), dtype=torch.long)
        self.bias = None if linear.bias is None else linear.bias.detach()
        rounded = (weight / self.scale[:, None]).round().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(rounded, None)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        scale = _largest(rows) / 127
        # Going through int32 keeps both conversions vectorised; the half makes truncation round.
        levels = torch.addcmul(torch.tensor(128.5), rows, 1 / scale).int().to(torch.uint8)
        y = torch.ops.onednn.qlinear_pointwise(
            *(levels, 1.0, 128, self.packed, self.scale, self.zero),
            *(None, 1.0, 0, torch.float32, "none", [], ""),
        )
        y = y.mul_(scale) if self.bias is None else torch.addcmul(self.bias, y, scale, out=y)
        return y.view(*x.shape[:-1], -1)


def _largest(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(1, True), -rows.amin(1, True)).clamp_(min=1e-20)


def with_int8(model: Module, part: nn.Module) -> Module:
    """A view of `model` whose linear layers inside `part` run in int8; other weights are shared."""
    shared: dict[int, object] = {id(weight): weight for weight in model.parameters()}
    shared |= {id(m): Int8Linear(m) for m in part.modules() if isinstance(m, nn.Linear)}
    return copy.deepcopy(model, shared)
