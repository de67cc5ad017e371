"""Regressions that are fitted to one half of the people and tried on the other."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from counterbold.runtime.products import gram

CLEAR = 2.8  # a z score that noise passes at most once in 400 tries


@dataclass(frozen=True)
class Halves:
    """Some of the training scans, divided between two sets of people."""

    in_first: Tensor  # (divisions, training scans); the first division is the one in use
    is_kept: Tensor  # (training scans,)
    cells: Tensor  # (training scans,): a person's scans with one label share a number

    def where(self, keep: Tensor) -> "Halves":
        """Select scans by a mask of all training scans."""
        return replace(self, is_kept=self.is_kept & keep)

    def other_divisions(self) -> Iterator["Halves"]:
        """Divide the same scans in each of the other ways."""
        for in_first in self.in_first[1:]:
            yield replace(self, in_first=in_first[None])

    @property
    def rows(self) -> list[Tensor]:
        """Each half's positions among the training scans."""
        sides = self.in_first[0], ~self.in_first[0]
        return [(side & self.is_kept).nonzero()[:, 0] for side in sides]

    @property
    def both(self) -> Tensor:
        """The positions of both halves."""
        return torch.cat(self.rows)

    def count(self, rows: Tensor) -> int:
        """Count the independent observations among these scans."""
        return len(self.cells[rows].unique())

    def freedom(self, rows: Tensor, basis: Tensor) -> float:
        """Count those that are left after adjusting for `basis` (training scans, k)."""
        return self.count(rows) * (1 - rank(basis[rows]) / max(1, len(rows)))


@dataclass(frozen=True)
class CrossFit:
    """The two `predictors` of some targets, from each half, and how well they do in the other."""

    weights: Tensor  # (halves, 2, targets, features), for a standard deviation of 1 in the other
    z: Tensor  # (2, targets): of the partial correlation, averaged over the halves

    @classmethod
    def of(cls, x: Tensor, y: Tensor, basis: Tensor, halves: Halves) -> "CrossFit":
        """Predict y (scans, targets) from x (scans, features), at equal values of `basis`."""
        parts = [(residuals(x[r], basis[r]), residuals(y[r], basis[r])) for r in halves.rows]
        weights, z = [], []
        for fitted, tried, rows in zip(parts, parts[::-1], halves.rows[::-1], strict=True):
            weight = with_unit_spread(predictors(*fitted), tried[0])
            weights.append(weight)
            freedom = halves.freedom(rows, basis)
            z.append(z_of_correlation(weight @ tried[0].T, tried[1].T, freedom))
        return cls(torch.stack(weights), torch.stack(z).mean(0))


def predictors(x: Tensor, y: Tensor) -> Tensor:
    """Fit two linear predictors to centred scans, giving (2, targets, features).

    A ridge regression finds what is spread over many features. The other has each feature's own
    slope, halved at three standard errors, and finds what lies in a few.
    """
    products = gram(x.T).double()
    penalty = float(products.diagonal().sum()) / max(1, len(x)) + 1e-12
    duals = torch.linalg.solve(products + penalty * torch.eye(len(x)), y.double())
    slopes = y.T @ x
    variances = y.square().sum(0)[:, None] * x.square().sum(0) / max(1, len(x))
    t_squared = slopes.square() / variances.clamp(min=1e-30)
    shrunk = slopes * (1 - 1 / (1 + (t_squared / 9).square()))
    return torch.stack([duals.float().T @ x, shrunk])


def with_unit_spread(weights: Tensor, x: Tensor) -> Tensor:
    """Scale (..., features) so that its outputs for centred scans have an RMS of 1, or are 0."""
    spread = (weights @ x.T).square().mean(-1, keepdim=True).sqrt()
    return (weights / spread).where(spread > 0, 0)


def span(columns: Tensor) -> Tensor:
    """Find an orthonormal basis of (scans, k), as (scans, rank)."""
    vectors, values, _ = torch.linalg.svd(columns.double(), full_matrices=False)
    return vectors[:, values > 1e-3].float()


def rank(columns: Tensor) -> int:
    """Count the independent columns of (scans, k)."""
    return span(columns).shape[1]


def residuals(x: Tensor, basis: Tensor) -> Tensor:
    """Subtract from x (scans, k) what `basis` explains. What is only rounding becomes zero."""
    axes = span(basis)
    rest = torch.addmm(x, axes, axes.T @ x, alpha=-1)
    return rest.masked_fill_(rest.square().sum(0) <= 1e-9 * x.square().sum(0), 0)


def z_of_correlation(a: Tensor, b: Tensor, freedom: float) -> Tensor:
    """Turn the correlation of centred (..., scans) into a z score, by Fisher's transform."""
    r = torch.cosine_similarity(a, b, -1, eps=1e-20).clamp(-0.9999, 0.9999)
    return r.atanh() * max(0.0, freedom - 2) ** 0.5
