"""Steps along directions that real scans vary in and that the classifier uses."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.data.units import Units
from counterbold.data.windows import crop_or_pad
from counterbold.methods.anchored.group.witness import Axis
from counterbold.methods.space import EditSpace, Score
from counterbold.methods.steps import dot, newton_step
from counterbold.priors.directions import Directions, Preconditioner

WITNESS_STEPS = 4
LONGEST_WITNESS_EDIT, LONGEST_MODEL_STEP = 1.0, 0.06  # RMS over the free entries
# As shares of the data's FWHM. With these, an edit of voxels comes out about as smooth as the data.
STEP_FWHM, GATE_FWHM = 0.5, 0.7
SLACK = 0.01  # gives up holding evidence that is a hundred times as hard to move as the score


def map_deviations(z: Tensor, units: Units) -> Tensor:
    """Measure each map's standard deviation over its elements, in standard units: (batch, 1, 1)."""
    return (z + units.mean / units.std).std(2, keepdim=True)


@dataclass(frozen=True)
class Walk:
    """Steps for a batch of scans, through the witness's gate and along plausible directions."""

    space: EditSpace
    axis: Axis
    directions: Directions
    strength: float

    def with_witness(self, z: Tensor, rise: Tensor, needs: Tensor | None) -> Tensor:
        """Raise the score on the axis by `rise` (batch,), in steps that follow its curvature.

        needs: (batch, features), how much of its usual move each feature is to make.
        """
        axis = self.axis
        # Only the features of series, and the constraints of matrices, have any curvature.
        is_curved = z.shape[1] > 1 or self.space.kind.has_bounds
        n_steps = WITNESS_STEPS if is_curved else 1
        longest = self._longest_edit * max(1, self.strength) / n_steps
        first = axis.features(z.to(axis.weight))
        for steps_left in range(n_steps, 0, -1):
            with torch.enable_grad():
                point = z.detach().requires_grad_()
                features = axis.features(point.to(axis.weight))
            moved = features.detach() - first
            shortfall = (rise - (moved * axis.weight).sum(1).to(z)) / max(1, steps_left / 2)
            gradient = wanted = self._gradient(features, point, axis.weight)
            if needs is not None:
                wanted = self._gradient(features, point, needs * axis.weight)
            direction = self._direction(z, wanted, axis.uses_prior)
            correction = torch.zeros_like(z)
            for held in F.normalize(axis.held, dim=2) * axis.weight.norm(dim=1, keepdim=True):
                held_gradient = self._gradient(features, point, held)
                back = self._direction(z, held_gradient, axis.uses_prior)
                stiffness = dot(held_gradient, back) + SLACK * dot(gradient, direction).abs()
                back = back / stiffness.clamp(min=1e-30)
                direction = direction - back * dot(held_gradient, direction)
                drift = (moved * held).sum(1).view(-1, 1, 1).to(z) + dot(held_gradient, correction)
                correction -= back * drift
            shortfall = shortfall - dot(gradient, correction).flatten()
            step = newton_step(gradient, direction, shortfall, longest)
            z = self.space.constrain(z + correction + step)
        return z

    def with_model(self, z: Tensor, score: Score, rise: Tensor) -> Tensor:
        """Take one step that raises a score of the model itself by up to `rise` (batch,)."""
        longest = LONGEST_MODEL_STEP * self.space.size * max(1, self.strength)
        gradient = self.space.gradient(score, z)
        direction = self._direction(z, gradient, uses_prior=True)
        return self.space.constrain(z + newton_step(gradient, direction, rise, longest))

    def _gradient(self, features: Tensor, point: Tensor, weight: Tensor) -> Tensor:
        """∇ of a weighted sum of the features of `point`, along the constraint."""
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad((features * weight).sum(), point, retain_graph=True)
        return self.space.tangent(gradient, point.detach())

    def _direction(self, z: Tensor, gradient: Tensor, uses_prior: bool) -> Tensor:
        """Compute D K G Σ G K D ∇, which is symmetric and so raises the score however rough ∇ is.

        D damps voxels that vary little, K smooths, G is the gate and Σ the prior's covariance.
        """
        wanted = self.directions.smooth(self.directions.damp(gradient), STEP_FWHM)
        plausible = self._preconditioner(self._gate * wanted)
        if uses_prior:
            plausible = self.directions.along(plausible, z)
        if z.shape[1] == 1:  # no element of a map moves against what the classifier wants of it
            plausible = plausible.where(plausible * wanted > 0, 0)
        direction = self.directions.damp(self.directions.smooth(self._gate * plausible, STEP_FWHM))
        return self.space.tangent(direction, z)

    @property
    def _longest_edit(self) -> Tensor:
        """(batch, 1, 1): a scan that needs far more than the usual edit gains little from it."""
        start, axis = self.space.start, self.axis
        rms = 4 / 3 * axis.stride.view(-1, 1, 1).to(start)
        if axis.relative_limit is not None:
            rms = float(axis.relative_limit) * map_deviations(start, self.space.units)
        return torch.minimum(LONGEST_WITNESS_EDIT * self.space.size, rms * start[0].numel() ** 0.5)

    @cached_property
    def _gate(self) -> Tensor:
        """The witness's gate at the length of these scans, and 0 where they may not change."""
        gate = self.directions.smooth(self.axis.gate, GATE_FWHM)
        free = self.space.free
        return crop_or_pad(gate, free.shape[1], gate.mean(1, keepdim=True)).to(free.device) * free

    @cached_property
    def _preconditioner(self) -> Preconditioner:
        return Preconditioner(self.space.start)
