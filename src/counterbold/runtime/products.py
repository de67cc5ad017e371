"""Large float32 matrix products, by the faster of torch's two CPU libraries.

torch sends them to MKL. On an AMD processor with AVX-512, oneDNN takes under half its time.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

FEWEST_TERMS = 1 << 22  # of one matrix's product; below this, the call costs more than it saves


@cache
def _has_wide_vectors() -> bool:
    return (
        bool(torch.cpu.get_capabilities().get("avx512_f")) and torch.backends.mkldnn.is_available()
    )


def _suits(a: Tensor, b: Tensor) -> bool:
    plain = (
        a.is_cpu and a.dtype == b.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    )
    large = a.shape[-2] * a.shape[-1] * b.shape[-1] >= FEWEST_TERMS
    tracked = torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)
    return plain and large and not tracked and _has_wide_vectors()


def product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b, for matrices or batches of them."""
    if not _suits(a, b):
        return a @ b
    if b.ndim == 2:
        return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")
    found = [product(a if a.ndim == 2 else a[i], own) for i, own in enumerate(b)]
    return torch.stack(found) if found[1:] else found[0][None]


class _Gram(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, z: Tensor) -> Tensor:
        context.save_for_backward(z)
        return product(z.mT, z)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return product(context.saved_tensors[0], gradient + gradient.mT)


def gram(z: Tensor) -> Tensor:
    """zᵀz. Its gradient takes one product, where autograd's takes two."""
    return _Gram.apply(z) if _suits(z.mT.detach(), z.detach()) else z.mT @ z
