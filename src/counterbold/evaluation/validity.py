"""Making any array a valid edit of a scan, and checking that an edited matrix is one."""

from typing import cast

import numpy as np
import torch

from counterbold.data.explanation import Explanation
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.kinds.matrices.measures import MEASURES
from counterbold.data.scan import Scan

ROUNDING = 1e-4  # of an eigenvalue, in a matrix whose original has a unit diagonal


class ValidEdits:
    """Moves arrays to valid edits of one scan, by the constraint that the methods obey."""

    def __init__(self, scan: Scan, standardized: bool = False) -> None:
        self.kind = scan.kind
        self.original = torch.tensor(scan.array)[None]
        is_free = self.kind.encode(torch.tensor(scan.valid)[None])
        self.constraint = self.kind.constraint(
            self.kind.encode(self.original), is_free, standardized
        )

    def __call__(self, array: np.ndarray) -> np.ndarray:
        z = self.kind.encode(torch.tensor(array, dtype=torch.float32)[None])
        return self.kind.decode(self.constraint.project(z), self.original)[0].numpy()


def matrix_fault(e: Explanation) -> str | None:
    """Say why a counterfactual is no valid member of its measure, in words that follow "is".

    It shares no code with the constraints, so that it can catch their mistakes too.
    """
    kind = cast(Matrix, e.kind)
    before, after = e.original, e.counterfactual
    is_data = e.before.valid
    edited_values = after[is_data]
    if not np.isfinite(edited_values).all():
        return "not finite"
    if kind.form == "square" and not _is_symmetric(after):
        return "not symmetric"
    if not np.array_equal(after[~is_data], before[~is_data], equal_nan=True):
        return "changed where it holds no data, such as on its diagonal"
    if not _is_in_range(edited_values, before[is_data], kind.measure):
        return "out of range"
    if kind.measure in _TO_SEMIDEFINITE and _is_less_semidefinite(after, before, kind):
        return "less positive semidefinite than its original"
    return None


def _is_symmetric(matrix: np.ndarray) -> bool:
    if np.array_equal(matrix, matrix.T):  # as is usual, and far quicker to tell
        return True
    return np.allclose(matrix, matrix.T, 1e-5, 0, equal_nan=True)


def _is_in_range(after: np.ndarray, before: np.ndarray, measure: str) -> bool:
    if measure == "binary":
        return bool(((after == 0) | (after == 1)).all())
    if measure == "weights":
        return bool(after.min() >= 0 or before.min() < 0)
    return bool(np.abs(after).max() <= 1) if MEASURES[measure].is_correlation else True


_TO_SEMIDEFINITE = {
    "correlation": np.positive,
    "fisher_z": np.tanh,
    "partial": np.negative,
    "covariance": np.positive,
}


def _is_less_semidefinite(after: np.ndarray, before: np.ndarray, kind: Matrix) -> bool:
    def scaled_matrix(array: np.ndarray) -> torch.Tensor:
        matrix = _TO_SEMIDEFINITE[kind.measure](kind.square(array)).astype(float)
        if kind.edits_diagonal:
            variances = kind.square(before).diagonal()
            std = np.sqrt(np.where(variances > 0, variances, 1), dtype=float)
            matrix /= np.outer(std, std)
        else:
            np.fill_diagonal(matrix, 1)
        return torch.from_numpy(matrix)

    def exceeds(eigenvalue: float) -> bool:
        shifted = scaled_matrix(after)
        shifted.diagonal().sub_(eigenvalue - ROUNDING)
        # Its transpose is the same, and is laid out as LAPACK takes it.
        return not torch.linalg.cholesky_ex(shifted.T).info

    if exceeds(0):
        return False
    return not exceeds(float(torch.linalg.eigvalsh(scaled_matrix(before))[0]))
