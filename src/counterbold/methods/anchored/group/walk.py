"""Steps along directions that real scans vary in and that the classifier uses."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from counterbold.data.windows import crop_or_pad
from counterbold.methods.anchored.group.witness import Witness
from counterbold.methods.space import EditSpace, Score
from counterbold.methods.steps import newton_step
from counterbold.priors.directions import Directions, Preconditioner

WITNESS_STEPS = 4
LONGEST_WITNESS_STEP, LONGEST_MODEL_STEP = 0.25, 0.06  # RMS over the free entries
# As shares of the data's FWHM. With these, an edit of voxels comes out about as smooth as the data.
STEP_FWHM, GATE_FWHM = 0.5, 0.7


@dataclass(frozen=True)
class Walk:
    """Steps for a batch of scans, through the witness's gate and along plausible directions."""

    space: EditSpace
    witness: Witness
    directions: Directions
    strength: float

    def with_witness(self, z: Tensor, rise: Tensor) -> Tensor:
        """Raise the witness's score by `rise` (batch,), in steps that follow its curvature."""
        # A scan that needs far more than the usual edit gains little from it.
        usual_step = self.witness.stride * z[0].numel() ** 0.5 / 3
        if not usual_step:  # the model ignores this witness
            return z
        longest = (LONGEST_WITNESS_STEP * self.space.size).clamp(max=usual_step)
        longest *= max(1, self.strength)
        n_steps = WITNESS_STEPS
        if self.directions.smoothness:  # smoothing is costly, and a map's witness has no curvature
            n_steps, longest = 1, WITNESS_STEPS * longest
        goal = self.witness.score(z) + rise
        for steps_left in range(n_steps, 0, -1):
            with torch.enable_grad():
                point = z.detach().requires_grad_()
                score = self.witness.score(point)
                gradient = self.space.tangent(torch.autograd.grad(score.sum(), point)[0], z)
            z = self._step(z, gradient, (goal - score.detach()) / max(1, steps_left / 2), longest)
        return z

    def with_model(self, z: Tensor, score: Score, rise: Tensor) -> Tensor:
        """Take one step that raises a score of the model itself by up to `rise` (batch,)."""
        longest = LONGEST_MODEL_STEP * self.space.size * max(1, self.strength)
        return self._step(z, self.space.gradient(score, z), rise, longest)

    def _step(self, z: Tensor, gradient: Tensor, rise: Tensor, longest: Tensor) -> Tensor:
        direction = self.space.tangent(self._direction(z, gradient), z)
        return self.space.constrain(z + newton_step(gradient, direction, rise, longest))

    def _direction(self, z: Tensor, gradient: Tensor) -> Tensor:
        """Compute D K G Σ G K D ∇, which is symmetric and so raises the score however rough ∇ is.

        D damps voxels that vary little, K smooths, G is the gate and Σ the prior's covariance.
        """
        wanted = self.directions.smooth(self.directions.damp(gradient), STEP_FWHM)
        plausible = self.directions.along(self._preconditioner(self._gate * wanted), z)
        if z.shape[1] == 1:  # no element of a map moves against what the classifier wants of it
            plausible = plausible.where(plausible * wanted > 0, 0)
        return self.directions.damp(self.directions.smooth(self._gate * plausible, STEP_FWHM))

    @cached_property
    def _gate(self) -> Tensor:
        """The witness's gate at the length of these scans, and 0 where they may not change."""
        gate = self.directions.smooth(self.witness.gate, GATE_FWHM)
        free = self.space.free
        return crop_or_pad(gate, free.shape[1], gate.mean(0)).to(free.device) * free

    @cached_property
    def _preconditioner(self) -> Preconditioner:
        return Preconditioner(self.space.start)
