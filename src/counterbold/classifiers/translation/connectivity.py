"""nilearn's ConnectivityMeasure in PyTorch, with scikit-learn's covariance estimators."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Function = Callable[[Tensor], Tensor]


def _mean(x: Tensor) -> Tensor:
    return x.mean((1, 2), keepdim=True)


def _mean_variance(covariance: Tensor) -> Tensor:
    return covariance.diagonal(dim1=1, dim2=2).mean(1).view(-1, 1, 1)


def ledoit_wolf_share(x: Tensor, covariance: Tensor, frames: Tensor | int) -> Tensor:
    """Ledoit and Wolf (2004): the estimate's error over its distance from the target.

    x: centred series, of which `frames` frames count and the others are zero.
    """
    regions = x.shape[2]
    fourth_moment = x.square().sum(2, keepdim=True).square().sum(1, keepdim=True) / frames
    power = regions**2 * _mean(covariance.square())
    distance = power - regions * _mean_variance(covariance) ** 2
    return ((fourth_moment - power) / frames / distance.clamp(min=1e-300)).clamp(max=1)


def _oracle(x: Tensor, covariance: Tensor, _: Any) -> Tensor:
    """Chen et al. (2010), without the terms in 2 / regions."""
    frames, regions = x.shape[1:]
    power = _mean(covariance.square())
    level = _mean_variance(covariance) ** 2
    distance = (frames + 1) * (power - level / regions)
    return ((power + level) / distance.clamp(min=1e-300)).clamp(max=1)


SHRINKAGES: dict[str, Callable[[Tensor, Tensor, Any], Tensor | float]] = {
    "EmpiricalCovariance": lambda *_: 0.0,
    "ShrunkCovariance": lambda x, covariance, estimator: estimator.shrinkage,
    "LedoitWolf": lambda x, covariance, _: ledoit_wolf_share(x, covariance, x.shape[1]),
    "OAS": _oracle,
}


def _shrunk_covariance(x: Tensor, estimator: Any) -> Tensor:
    """Estimate (batch, regions, regions) from series of (batch, frames, regions)."""
    if not estimator.assume_centered:
        x = x - x.mean(1, keepdim=True)
    covariance = x.mT @ x / x.shape[1]
    return shrunk(covariance, SHRINKAGES[type(estimator).__name__](x, covariance, estimator))


def shrunk(covariance: Tensor, share: Tensor | float) -> Tensor:
    """Move covariances a share of the way to a multiple of the identity with the same trace."""
    target = _mean_variance(covariance) * torch.eye(covariance.shape[2])
    return (1 - share) * covariance + share * target


def _nonzero(variance: Tensor) -> Tensor:
    return variance.where(variance > 1e-30, 1)


def _z_score(x: Tensor) -> Tensor:
    return (x - x.mean(1, keepdim=True)) * _nonzero(x.var(1, keepdim=True)).rsqrt()


def with_diagonal(matrix: Tensor, value: float) -> Tensor:
    """Copy a batch of square matrices, with their diagonals set to a value."""
    is_diagonal = torch.eye(matrix.shape[-1], dtype=torch.bool, device=matrix.device)
    return matrix.masked_fill(is_diagonal, value)


def as_correlation(covariance: Tensor) -> Tensor:
    """Scale covariances of (batch, regions, regions) to correlations."""
    scale = _nonzero(covariance.diagonal(dim1=1, dim2=2)).rsqrt()
    return with_diagonal(covariance * scale[:, None] * scale[:, :, None], 1)


def partial_correlation(covariance: Tensor) -> Tensor:
    """Compute −Pᵢⱼ / √(Pᵢᵢ Pⱼⱼ) for the precision P, with a unit diagonal."""
    return with_diagonal(-as_correlation(torch.linalg.inv(covariance)), 1)


def fisher_z(r: Tensor) -> Tensor:
    """Compute atanh(r), kept finite at ±1."""
    return r.clamp(-1 + 1e-7, 1 - 1e-7).atanh()


class _Logarithm(torch.autograd.Function):
    """The log of positive definite matrices. `eigh`'s gradient fails at equal eigenvalues."""

    @staticmethod
    def forward(context: Any, matrix: Tensor) -> Tensor:
        values, vectors = torch.linalg.eigh(matrix)
        context.save_for_backward(values, vectors)
        return vectors * values.log()[:, None] @ vectors.mT

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        """Daleckii and Krein: in the eigenbasis, times (log a − log b) / (a − b)."""
        values, vectors = context.saved_tensors
        a, b = values[:, :, None], values[:, None]
        slopes = torch.where((a - b).abs() > 1e-8 * a, (a / b).log() / (a - b), 1 / a)
        rotated = vectors.mT @ (gradient + gradient.mT) @ vectors / 2
        return vectors @ (slopes * rotated) @ vectors.mT


def whitened_log(covariance: Tensor, whitening: Tensor) -> Tensor:
    """Map covariances to the tangent space at the matrix whose inverse square root is given."""
    return _Logarithm.apply(whitening @ covariance @ whitening)


def triangle(matrix: Tensor, lower: bool, diagonal: bool) -> Tensor:
    """Flatten one triangle of (batch, regions, regions), row by row, to (batch, entries)."""
    size = matrix.shape[-1]
    offset = 0 if diagonal else 1
    rows, columns = (
        torch.tril_indices(size, size, -offset) if lower else torch.triu_indices(size, size, offset)
    )
    return matrix.flatten(1).index_select(1, rows * size + columns)


def _matrix(measure: Any, x: Tensor) -> Tensor:
    if measure.kind == "correlation" and getattr(measure, "standardize", True):
        x = _z_score(x)
    covariance = _shrunk_covariance(x, measure.cov_estimator_)
    match measure.kind:
        case "correlation":
            return as_correlation(covariance)
        case "partial correlation":
            return partial_correlation(covariance)
        case "precision":
            return torch.linalg.inv(covariance)
        case "tangent":
            return whitened_log(covariance, torch.tensor(measure.whitening_).to(x))
    return covariance


def connectivity_measure(measure: Any) -> Function:
    """Translate a fitted ConnectivityMeasure into a function of (batch, frames, regions)."""

    def transform(x: Tensor) -> Tensor:
        matrix = _matrix(measure, x)
        if not measure.vectorize:
            return matrix
        return nilearn_vector(matrix, diagonal=not measure.discard_diagonal)

    return transform


def nilearn_vector(matrix: Tensor, diagonal: bool = True) -> Tensor:
    """Do as `sym_matrix_to_vec` does: take the lower triangle, with the diagonal over √2."""
    scale = with_diagonal(torch.ones_like(matrix[:1]), 1 / math.sqrt(2))
    return triangle(matrix * scale, lower=True, diagonal=diagonal)


def matrix_power(matrix: Tensor, exponent: float) -> Tensor:
    """Raise a positive definite matrix to any power."""
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values**exponent @ vectors.mT
