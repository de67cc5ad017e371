"""Faster linear layers for frozen networks, in float32, bfloat16 or int8."""

import copy
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from counterbold.runtime.fallback import with_fallback
from counterbold.runtime.products import product

Module = TypeVar("Module", bound=nn.Module)
WEIGHT_RANGE = 63  # AVX2 sums pairs of products in 16 bits, which larger weights could overflow
USUAL_ROWS = 512  # oneDNN chooses a layout for this many tokens, which then serves any number


class QuickLinear(nn.Linear):
    """A linear layer that multiplies by the faster library when no gradient is wanted."""

    def forward(self, x: Tensor) -> Tensor:
        """(..., inputs) -> (..., outputs)."""
        is_float32_on_cpu = x.is_cpu and not torch.is_autocast_enabled("cpu")
        if torch.is_grad_enabled() or not is_float32_on_cpu:
            return super().forward(x)
        y = product(x.flatten(0, -2), self.weight.T).unflatten(0, x.shape[:-1])
        return y if self.bias is None else y.add_(self.bias)


class Bfloat16Linear(nn.Module):
    """A frozen linear layer on a CPU, whose weights are laid out once as oneDNN reads them.

    If torch's operators for that are missing or fail, the layer uses the plain weights.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = weight = linear.weight.detach()
        self.bias = None if linear.bias is None else linear.bias.detach().bfloat16()
        self.packed = with_fallback(
            lambda: torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16(), USUAL_ROWS),
            lambda: None,
        )

    def forward(self, x: Tensor) -> Tensor:
        """(..., inputs) -> (..., outputs), in bfloat16."""
        x = x.bfloat16()
        if self.packed is None:
            return self._unpacked(x)
        return with_fallback(
            lambda: torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], ""),
            lambda: self._unpacked(x),
        )

    def _unpacked(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.bfloat16(), self.bias)


class Int8Linear(nn.Module):
    """A frozen linear layer in int8, which is twice as fast as float32 on x86 without bfloat16.

    Each output and each token has its own scale, so a token's result does not depend on its batch.
    If torch's int8 operators are missing or fail, the layer computes in float32.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = weight = linear.weight.detach()
        self.scale = _largest_magnitudes(weight).flatten() / WEIGHT_RANGE
        self.zero = torch.zeros(len(weight), dtype=torch.long)
        self.bias = None if linear.bias is None else linear.bias.detach()
        rounded = (weight / self.scale[:, None]).round().to(torch.int8)
        self.packed = with_fallback(
            lambda: torch.ops.onednn.qlinear_prepack(rounded, None), lambda: None
        )

    def forward(self, x: Tensor) -> Tensor:
        """(..., inputs) -> (..., outputs)."""
        if self.packed is None:
            return self._in_float32(x)
        return with_fallback(lambda: self._in_int8(x), lambda: self._in_float32(x))

    def _in_float32(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)

    def _in_int8(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        scale = _largest_magnitudes(rows) / 127
        # Going through int32 keeps both conversions vectorised; the half makes truncation round.
        levels = torch.addcmul(torch.tensor(128.5), rows, 1 / scale).int().to(torch.uint8)
        y = torch.ops.onednn.qlinear_pointwise(
            *(levels, 1.0, 128, self.packed, self.scale, self.zero),
            *(None, 1.0, 0, torch.float32, "none", [], ""),
        )
        y = y.mul_(scale) if self.bias is None else torch.addcmul(self.bias, y, scale, out=y)
        return y.view(*x.shape[:-1], -1)


def _largest_magnitudes(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(1, True), -rows.amin(1, True)).clamp_(min=1e-20)


def _in_bfloat16(linear: nn.Linear) -> nn.Module:
    if linear.weight.is_cpu:
        return Bfloat16Linear(linear)
    return copy.deepcopy(linear).bfloat16()  # or autocast would, in each call


def in_precision(model: Module, part: nn.Module, precision: str) -> Module:
    """Copy `model` with the linear layers inside `part` converted. Other weights are shared."""
    convert: dict[str, Callable[[nn.Linear], nn.Module]] = {
        "float32": lambda linear: linear,
        "bfloat16": _in_bfloat16,
        "int8": Int8Linear,
    }
    # deepcopy uses these, by id, in place of copies.
    replacements: dict[int, object] = {id(weight): weight for weight in model.parameters()}
    for module in part.modules():
        if isinstance(module, nn.Linear):
            replacements[id(module)] = convert[precision](module)
    return copy.deepcopy(model, replacements)
