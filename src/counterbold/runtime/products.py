"""Large float32 matrix products, by the faster of torch's two CPU libraries.

torch sends them to MKL. On an AMD processor with AVX-512, oneDNN takes under half its time.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from counterbold.runtime.fallback import with_fallback
from counterbold.runtime.hardware import cpu_capabilities

FEWEST_TERMS = 1 << 22  # of one matrix's product; below this, the call costs more than it saves
BLOCK_ROWS = 128


@cache
def _has_wide_vectors() -> bool:
    return bool(cpu_capabilities().get("avx512_f")) and torch.backends.mkldnn.is_available()


def _suits_onednn(a: Tensor, b: Tensor) -> bool:
    is_float32 = a.dtype == b.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    is_large = a.shape[-2] * a.shape[-1] * b.shape[-1] >= FEWEST_TERMS
    needs_gradient = torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)
    return a.is_cpu and is_float32 and is_large and not needs_gradient and _has_wide_vectors()


def product(a: Tensor, b: Tensor) -> Tensor:
    """Return a @ b. a: ([batch,] n, k). b: ([batch,] k, m)."""
    if not _suits_onednn(a, b):
        return a @ b
    if b.ndim == 2:
        if not b.T.is_contiguous():
            b = b.contiguous()  # on a slice of columns, oneDNN is hundreds of times slower
        return with_fallback(
            lambda: torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], ""),
            lambda: a @ b,
        )
    products = [product(a if a.ndim == 2 else a[i], matrix) for i, matrix in enumerate(b)]
    if len(products) == 1:
        return products[0][None]  # without the copy that stacking makes
    return torch.stack(products)


def row_products(x: Tensor) -> Tensor:
    """Return x @ x.T for (n, k). It is symmetric, so for many rows half the products suffice."""
    products = x.new_empty(len(x), len(x))
    for start in range(0, len(x), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        block = product(x[rows], x[start:].T)
        products[rows, start:] = block
        products[start:, rows] = block.T
    return products


class _Gram(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, z: Tensor) -> Tensor:
        context.save_for_backward(z)
        return product(z.mT, z)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return product(context.saved_tensors[0], gradient + gradient.mT)


def gram(z: Tensor) -> Tensor:
    """Return zᵀz: ([batch,] n, k) -> ([batch,] k, k).

    Its gradient takes one product, where autograd's takes two.
    """
    return _Gram.apply(z) if _suits_onednn(z.mT.detach(), z.detach()) else z.mT @ z
