"""Giving a model a connectivity matrix, of a series or of a matrix in another form.

The definitions are those of nilearn's ConnectivityMeasure. The two measures that need an
invertible covariance use its default estimate, Ledoit and Wolf's; the others use the empirical one.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.inputs.forms import Form
from counterbold.classifiers.translation.connectivity import (
    Function,
    as_correlation,
    fisher_z,
    ledoit_wolf_share,
    matrix_power,
    partial_correlation,
    shrunk,
    whitened_log,
    with_diagonal,
)
from counterbold.data.cohort import Cohort
from counterbold.data.kinds import Kind
from counterbold.data.kinds.matrices.forms import symmetric
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.kinds.matrices.measures import MEASURES
from counterbold.data.windows import nonzero_frames
from counterbold.errors import InputError

CONVERSIONS: dict[tuple[str, str], Function] = {
    ("correlation", "fisher_z"): fisher_z,
    ("fisher_z", "correlation"): torch.tanh,
}
NEED_A_RULE = ("binary", "weights")  # such as a threshold, which only the user knows
LEAST_SHRINKAGE = 1e-9  # keeps a covariance invertible where Ledoit and Wolf's share is 0
MEAN_STEPS = 30
MEAN_TOLERANCE = 1e-7  # of the gradient's norm, over its number of entries


class Connectivity(Form):
    """The whole (batch, regions, regions) matrix of one measure."""

    def __init__(self, measure: str) -> None:
        self.measure = measure
        self.source: Matrix | None = None  # None for series
        self.whitening: np.ndarray | None = None  # the tangent reference's inverse square root
        self._reference_digest = ""

    def prepare(self, cohort: Cohort) -> None:
        self._take_kind(cohort.scan_kind)
        if self.whitening is None:
            self.learn(cohort)
        elif self.source is None and len(self.whitening) != len(cohort.regions):
            raise InputError(
                f"The model's tangent space has {len(self.whitening)} regions, and these time "
                f"series have {len(cohort.regions)}."
            )

    def learn(self, train: Cohort) -> None:
        needs_reference = self.measure == "tangent" and train.scan_kind.has_time
        if not needs_reference or train.digest == self._reference_digest:
            return
        with torch.no_grad():
            covariances = [_ledoit_wolf(torch.tensor(scan.array)[None]).float() for scan in train]
            self.whitening = matrix_power(geometric_mean(covariances), -0.5).numpy()
        self._reference_digest = train.digest

    def state(self) -> dict[str, Tensor]:
        return {} if self.whitening is None else {"whitening": torch.tensor(self.whitening)}

    def restore(self, kind: Kind, state: dict[str, Tensor]) -> None:
        self._take_kind(kind)
        if state:
            self.whitening = state["whitening"].numpy()

    def _take_kind(self, kind: Kind) -> None:
        asked = f"input={self.measure!r}"
        advice = "Leave input out, and wrap the model in a function that makes what it takes."
        if isinstance(kind, Matrix):
            if kind.measure != self.measure and (kind.measure, self.measure) not in CONVERSIONS:
                raise InputError(
                    f"{asked} cannot be made from {kind.noun} of {MEASURES[kind.measure].plural}; "
                    f"only correlation and fisher_z convert. {advice}"
                )
        elif not kind.has_time:
            raise InputError(f"{asked} needs time series or matrices, and these are {kind.noun}.")
        elif self.measure in NEED_A_RULE:
            raise InputError(
                f"{asked} cannot be made from {kind.noun}, since it depends on a threshold or "
                "another rule of yours. Give input='correlation', and wrap the model in a function "
                "that applies the rule."
            )
        self.source = kind if isinstance(kind, Matrix) else None

    def __call__(self, x: Tensor) -> Tensor:
        if self.source is not None:
            return self._of_matrices(x, self.source)
        with torch.autocast(x.device.type, enabled=False):
            matrix = self._of_series(x)
        return ((matrix + matrix.mT) / 2).to(x)  # rounding leaves it slightly asymmetric

    def _of_series(self, x: Tensor) -> Tensor:
        if self.measure == "tangent":
            return whitened_log(_ledoit_wolf(x), torch.tensor(self.whitening))
        if self.measure == "partial":
            return partial_correlation(_ledoit_wolf(x))
        centred, frames = _centred(x)
        covariance = centred.mT @ centred / frames
        if self.measure == "covariance":
            return covariance
        r = as_correlation(covariance).clamp(-1, 1)
        return r if self.measure == "correlation" else fisher_z(with_diagonal(r, 0))

    def _of_matrices(self, x: Tensor, kind: Matrix) -> Tensor:
        is_same_measure = kind.measure == self.measure
        if is_same_measure and kind.form == "square" and kind.diagonal not in ("inf", "nan"):
            return x
        elements = kind.encode(x)[:, 0]
        if not is_same_measure:
            elements = CONVERSIONS[kind.measure, self.measure](elements)
        diagonal = kind.n_edges + np.arange(kind.regions) if kind.edits_diagonal else 0
        matrix = elements[:, symmetric(np.arange(kind.n_edges), diagonal, kind.regions)]
        if kind.edits_diagonal:
            return matrix
        return with_diagonal(matrix, 1 if MEASURES[self.measure].is_correlation else 0)


def _centred(x: Tensor) -> tuple[Tensor, Tensor]:
    """Centre series over their measured frames, and count those. A censored frame is all zeros."""
    is_measured = nonzero_frames(x)
    frames = is_measured.sum(1, keepdim=True).clamp(min=1)
    return (x - x.sum(1, keepdim=True) / frames).where(is_measured, 0), frames


def _ledoit_wolf(x: Tensor) -> Tensor:
    """Estimate positive definite covariances, in float64. Series without data give the identity."""
    centred, frames = _centred(x.cpu().double().nan_to_num(0, 0, 0))
    covariance = centred.mT @ centred / frames
    share = ledoit_wolf_share(centred, covariance, frames).clamp(min=LEAST_SHRINKAGE)
    has_data = centred.flatten(1).any(1).view(-1, 1, 1)
    return shrunk(covariance, share).where(has_data, torch.eye(x.shape[2]))


def geometric_mean(covariances: Sequence[Tensor]) -> Tensor:
    """Find the matrix at which the covariances' tangent vectors sum to zero, by gradient descent.

    Each covariance is (1, regions, regions), and the result is (regions, regions).
    """

    def mean_of(matrices: Iterable[Tensor]) -> Tensor:
        return sum(matrices, torch.zeros(()))[0] / len(covariances)

    mean = mean_of(covariance.double() for covariance in covariances)
    step, last_norm = 1.0, torch.inf
    for _ in range(MEAN_STEPS):
        whitening, root = matrix_power(mean, -0.5), matrix_power(mean, 0.5)
        direction = mean_of(whitened_log(c.double(), whitening) for c in covariances)
        norm = float(direction.norm())
        if norm > last_norm / 2:  # widely spread matrices make a whole step overshoot
            step = max(0.8 * step, 0.25)
        mean = root @ torch.linalg.matrix_exp(step * direction) @ root
        if norm < MEAN_TOLERANCE * direction.numel():
            break
        last_norm = norm
    return mean
