"""Frozen networks in reduced precision."""

import copy
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)
WEIGHT_RANGE = 63  # AVX2 sums pairs of products in 16 bits, which larger weights could overflow


class Int8Linear(nn.Module):
    """Twice float32's rate on x86 CPUs without bfloat16.

    With one scale per output and one per token, a token's result is independent of its batch.
    """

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


def in_precision(model: Module, part: nn.Module, precision: str) -> Module:
    """A view of `model` with the linear layers inside `part` converted; the rest is shared."""
    convert: dict[str, Callable[[nn.Linear], nn.Module]] = {
        "float32": lambda linear: linear,
        "bfloat16": lambda linear: copy.deepcopy(linear).bfloat16(),  # or autocast would, each call
        "int8": Int8Linear,
    }
    shared: dict[int, object] = {id(weight): weight for weight in model.parameters()}
    shared |= {id(m): convert[precision](m) for m in part.modules() if isinstance(m, nn.Linear)}
    return copy.deepcopy(model, shared)
