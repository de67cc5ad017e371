"""Expressing gradients with respect to time series as one weight for each correlation.

Let U be a series with centred columns of length 1, so that its correlations are C = UᵀU. The score
½ Σ W ⊙ C, with W symmetric, has the gradient UW − U diag(CW) with respect to U. W is fitted to the
real gradients by least squares. `sensitivity_from_gradients` leaves out the second term and the
gradients' sizes, which does to steer an edit, but not to report the weights.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from counterbold.data.scan import Scan
from counterbold.features.connectivity import edges, unit_columns

RIDGE = 1e-3  # of the mean variance
TOLERANCE, MOST_STEPS = 1e-4, 30  # of the conjugate gradients


class CouplingFit:
    """The normal equations for some scans, which serve for any score."""

    def __init__(self, scans: Sequence[Scan]) -> None:
        self.scans = scans
        self.series = [torch.tensor(scan.array[~scan.censored]) for scan in scans]
        columns = [unit_columns(x) for x in self.series]
        self.correlations = torch.stack([u.T @ u for u in columns])  # (scans, regions, regions)
        self.total = self.correlations.sum(0)
        variances, self.modes = torch.linalg.eigh(self.total)
        self.ridge = RIDGE * variances.mean()
        self.pair_variances = variances + variances[:, None] + self.ridge

    def weights(self, gradients: Sequence[Tensor]) -> np.ndarray:
        """Fit the (connections,) to each scan's gradient of (frames, regions)."""
        moment = torch.zeros_like(self.total)
        for scan, x, gradient in zip(self.scans, self.series, gradients, strict=True):
            lengths = (x - x.mean(0)).norm(dim=0)
            moment += unit_columns(x).T @ (gradient[~scan.censored] * lengths)
        shape = (moment.numel(), moment.numel())
        solution, _ = sparse.linalg.cg(
            sparse.linalg.LinearOperator(shape, self._left_side, dtype=np.float32),
            (moment + moment.T).flatten().numpy(),
            M=sparse.linalg.LinearOperator(shape, self._rough_inverse, dtype=np.float32),
            rtol=TOLERANCE,
            maxiter=MOST_STEPS,
        )
        return edges(self._as_matrix(solution)).numpy()

    def _left_side(self, flat: np.ndarray) -> np.ndarray:
        """Σ Uᵀ (UW − U diag(CW)), plus its transpose and the ridge."""
        w = self._as_matrix(flat)
        moment = self.total @ w
        for c in self.correlations:
            moment -= c * (c * w).sum(0)
        return (moment + moment.T + self.ridge * w).flatten().numpy()

    def _rough_inverse(self, flat: np.ndarray) -> np.ndarray:
        """Without the second term, the equations are diagonal in the eigenbasis of Σ C."""
        in_modes = self.modes.T @ self._as_matrix(flat) @ self.modes
        return (self.modes @ (in_modes / self.pair_variances) @ self.modes.T).flatten().numpy()

    def _as_matrix(self, flat: np.ndarray) -> Tensor:
        return torch.from_numpy(flat).float().view_as(self.total)
