"""Turning a gradient into a direction in which real scans vary.

The gradient is multiplied by Cov[x₀ | x_t] at t = T/2: the covariance of the plausible scans around
this one, which is the denoiser's Jacobian up to a factor. No noise is added.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from counterbold import store
from counterbold.data.cohort import Cohort
from counterbold.data.splits import subsample
from counterbold.data.units import Units
from counterbold.data.windows import cut_windows, merge_windows, nonzero_frames
from counterbold.errors import InputError
from counterbold.features.family import have_frame_times
from counterbold.priors.fractional import FractionalPrior
from counterbold.priors.gaussian import GaussianPrior
from counterbold.priors.schedule import ALPHA, T
from counterbold.priors.smoothness import Smoothness
from counterbold.priors.training import CohortSpans
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.memory import stack_rows
from counterbold.runtime.products import gram, product
from counterbold.store import Record

MIDPOINT = T // 2
WINDOW = 512  # frames; bounds the cosine basis
MOST_SCANS = 2000
MAP_MODES = 200  # the most principal components of maps
LEAST_DAMPING = 1e-6  # above 0, so that a voxel which never varied can still be edited
LEAST_ORDINARY_SD = 0.5  # of a region or connection, as a share of the pooled SD
KAPPA = 20.0  # the price of changing the series, against that of changing its connectivity


def _series_prior(train: Cohort, units: Units) -> GaussianPrior:
    """Fit a Gaussian prior to series.

    Where frames were taken out at unknown times, no two are known to be neighbours. If that is
    common, all frequencies get the same variance, so that nothing spreads from frame to frame.
    """
    is_timed = have_frame_times(train)
    if is_timed:
        train = train.where(not scan.unplaced_frames for scan in train)
    frames = min(128, max(scan.frames for scan in train))
    prior = GaussianPrior.fit(CohortSpans(train, frames, units), frames, units.mean.device)
    if is_timed:
        return prior
    return GaussianPrior(prior.modes, prior.variances.mean(0, keepdim=True))


def _damping(z: Tensor, train: Cohort) -> Tensor | None:
    """Give each element's SD over the maps z (scans, elements), as a share of an ordinary one.

    The SD of a binary edge says how common it is, and not how large a change of it is.
    """
    if train.scan_kind.is_binary:
        return None
    spread = torch.linalg.vector_norm(z, dim=0) / len(z) ** 0.5
    ordinary = 1.0 if train.space is not None else LEAST_ORDINARY_SD
    return (spread / ordinary).clamp(LEAST_DAMPING, 1)


@dataclass
class Directions:
    """The covariance of real scans, for points (batch, frames, regions) in standard units."""

    units: Units
    gaussian: GaussianPrior
    rest: float = 0.0  # the variance outside the Gaussian's modes, which only maps have
    trained: FractionalPrior | None = None
    trained_record: Record | None = None
    window: int | None = None  # of the trained denoiser
    smoothness: Smoothness | None = None  # which only maps of voxels have
    damping: Tensor | None = None  # (elements,): from `_damping`

    @classmethod
    def fit(cls, train: Cohort, decided: Tensor) -> "Directions":
        """Fit a Gaussian to the training scans. decided: (scans,), the model's class for each.

        For maps it is the variation within a class. Otherwise every difference between the classes
        would count as plausible, and come along with any edit.
        """
        rows = subsample(range(len(train)), MOST_SCANS)
        train = train.subset(train[i] for i in rows)
        decided = decided[rows]
        units = Units.of(train)
        if train.scan_kind.has_time:
            return cls(units, _series_prior(train, units))
        z = stack_rows(lambda scan: units.standardize_scan(scan)[0], train)
        damping = _damping(z, train)
        classes, class_of_scan = decided.unique(return_inverse=True)
        class_means = torch.stack([z[decided == k].mean(0) for k in classes])
        for residual, k in zip(z, class_of_scan, strict=True):
            residual -= class_means[k]
        power, vectors = torch.linalg.eigh((z @ z.T).double())
        rank = int((power > 1e-6 * power[-1]).sum())
        count = max(1, min(MAP_MODES, len(z) // 4, z.shape[1] // 2, rank))
        modes = z.T @ (vectors[:, -count:] / power[-count:].sqrt()).float()
        rest = float(power[:-count].sum()) / len(z) / max(1, z.shape[1] - count)
        gaussian = GaussianPrior(modes, (power[-count:] / len(z)).float()[None])
        smoothness = Smoothness.fit(z, class_means, train.space)
        return cls(units, gaussian, max(rest, 0.05), smoothness=smoothness, damping=damping)

    @classmethod
    def from_prior(cls, record: Record, hardware: Hardware, window: int | None) -> "Directions":
        """Use the trained prior that is stored in a diffusion method's record."""
        prior = FractionalPrior.from_record(record, hardware)
        if len(prior.teachers) <= prior.design.fraction(MIDPOINT):
            raise InputError(f"The saved prior must be trained with delta_t={MIDPOINT} or more.")
        gaussian = GaussianPrior(record.tensors["modes"], record.tensors["variances"])
        prior_record = Record(record.settings, prior.to_record().tensors)
        return cls(prior.units, gaussian, 0.0, prior, prior_record, window)

    def along(self, gradient: Tensor, z: Tensor) -> Tensor:
        """Apply the denoiser's Jacobian at z to `gradient`, up to a factor."""
        if self.gaussian.modes.device != z.device:
            self.gaussian = GaussianPrior(self.gaussian.modes.to(z), self.gaussian.variances)
        if z.shape[1] == 1:
            modes = self.gaussian.modes
            variances = self.gaussian.variances.to(z)
            floor = self.rest / (1 + self.rest)
            excess = variances / (1 + variances) - floor
            return floor * gradient + gradient @ modes * excess @ modes.T
        plain = self.gaussian.denoise(gradient, MIDPOINT, window=WINDOW)
        if self.trained is None:
            return plain
        learnt = self._through_teacher(self.trained, gradient, z)
        # A network's Jacobian need not be positive, so its direction may fail to raise the score.
        learnt_gain = (gradient * learnt).sum((1, 2), keepdim=True)
        plain_gain = (gradient * plain).sum((1, 2), keepdim=True)
        return torch.where(learnt_gain > 0.1 * plain_gain, learnt, plain)

    def smooth(self, z: Tensor, share: float) -> Tensor:
        """Smooth maps of voxels by this share of the data's FWHM. Other scans stay as they are."""
        return self.smoothness.smooth(z, share) if self.smoothness else z

    def damp(self, z: Tensor) -> Tensor:
        """Scale down those elements of (..., elements) that vary less than is ordinary.

        A model that standardizes is steepest where the scans hardly vary, as outside the head.
        """
        return z if self.damping is None else z * self.damping.to(z)

    def _through_teacher(self, prior: FractionalPrior, gradient: Tensor, z: Tensor) -> Tensor:
        denoise = prior.denoiser(prior.teachers[prior.design.fraction(MIDPOINT)], 1)
        with torch.enable_grad():
            noisy = (float(ALPHA[MIDPOINT]) * z.to(prior.hardware.device)).requires_grad_()
            pieces = denoise(cut_windows(noisy, self.window or prior.design.window), MIDPOINT)
            clean = merge_windows(pieces, z.shape[1])
            return torch.autograd.grad(clean, noisy, gradient.to(noisy))[0].to(z)

    def to_record(self) -> Record:
        tensors = self.units.tensors()
        tensors |= {"modes": self.gaussian.modes, "variances": self.gaussian.variances}
        if self.smoothness:
            tensors |= store.nest("smoothness", self.smoothness.tensors())
        if self.damping is not None:
            tensors["damping"] = self.damping
        return self.trained_record or Record({"rest": self.rest}, tensors)

    @classmethod
    def from_record(cls, record: Record, hardware: Hardware, window: int | None) -> "Directions":
        if FractionalPrior.is_in(record):
            return cls.from_prior(record, hardware, window)
        tensors = record.tensors
        gaussian = GaussianPrior(tensors["modes"], tensors["variances"])
        units = Units.from_tensors(tensors)
        smoothness = Smoothness.from_tensors(store.unnest("smoothness", tensors))
        rest, damping = record.settings["rest"], tensors.get("damping")
        return cls(units, gaussian, rest, smoothness=smoothness, damping=damping)


class Preconditioner:
    """Turns a gradient g into the edit E that maximises ⟨g, E⟩ − ‖ΔC‖² − κ‖E‖², up to factors.

    The plain gradient changes connectivity mostly along the scan's own strongest modes, whatever
    was asked for. With λ the variances of these modes, this divides the change between modes i and
    j by λᵢ + λⱼ + κ, so that connections change as the gradient asks.

    E solves κE + ZZᵀE + EZᵀZ = g, which holds for the transposes too. So a scan with fewer frames
    than regions is transposed, and its modes are those of its frames.
    """

    def __init__(self, z: Tensor) -> None:
        """z: (batch, frames, regions). A map has no connectivity, and its gradient stays."""
        self.is_map = z.shape[1] == 1
        self.is_transposed = z.shape[1] < z.shape[2]
        if not self.is_map:
            measured = nonzero_frames(z)
            frames = measured.sum(1, keepdim=True).clamp(min=1)
            z = (z - z.sum(1, keepdim=True) / frames) * (measured / frames.to(z).sqrt())
            if self.is_transposed:
                z = z.mT.contiguous()
            # On the CPU, since not every device has it.
            variances, self.modes = (y.to(z) for y in torch.linalg.eigh(gram(z).cpu()))
            self.courses = product(z, self.modes)
            self.mode_cost = variances[:, None] + KAPPA  # λⱼ + κ
            self.pair_cost = self.mode_cost + variances[:, :, None]  # λᵢ + λⱼ + κ

    def __call__(self, gradient: Tensor) -> Tensor:
        if self.is_map:
            return gradient
        if self.is_transposed:
            return self._solve(gradient.mT.contiguous()).mT.contiguous()
        return self._solve(gradient)

    def _solve(self, gradient: Tensor) -> Tensor:
        g = product(gradient, self.modes)
        excess = product(self.courses, product(self.courses.mT, g) / self.pair_cost)
        return product((g - excess) / self.mode_cost, self.modes.mT)
